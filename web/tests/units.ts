// The parts whose edges are hard to reach through a browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import type { Result, Stats } from "../src/api/types";
import { ratesOf, record } from "../src/health/samples";
import { findingsOf, savingOf } from "../src/health/words";
import { containing, csvLine, printable, spreadsheetCell } from "../src/lib/text";
import { Scanner } from "../src/results/scanner";
import { Table } from "../src/results/table";
import { orderOf, Sorter } from "../src/results/view";
import { choiceOf, NOBODY, targetsOf } from "../src/targets/choice";
import { hostsIn } from "../src/targets/pasted";

test("the scanner takes JSON of any spacing, and stops at JSON that is cut short", () => {
  const values = ["\\", '\\"]', "", -1.5e-7, true, null, [], {}, { "}": [1, { a: "[" }] }];
  for (const indent of [0, 2]) {
    const scanner = new Scanner(JSON.stringify(values, null, indent));
    const taken: unknown[] = [];
    scanner.each(() => taken.push(JSON.parse(scanner.raw())));
    assert.deepEqual(taken, values);
  }
  assert.throws(() => new Scanner('[{"a": 1').raw(), /ended early/);
});

test("a formula gets an apostrophe, and a number does not", () => {
  for (const formula of ["=1+1", "+A1", "-2+3", "@SUM(A1)", "  =1", '"=1', "＝1", "-inf", "-"]) {
    assert.equal(spreadsheetCell(formula), `'${formula}`);
  }
  for (const plain of ["-1", "+0.5", "-1.5e-3", "a=b", "1;-2", "👩\u200d💻"]) {
    assert.equal(spreadsheetCell(plain), plain);
  }
});

test("CSV keeps line breaks in quotes, and no two values give the same cell", () => {
  const path = String.raw`cd C:\notepad\temp`;
  assert.equal(csvLine([path, "a\nb\tc\r\n", 'd"']), `${path},"a\nb\tc\r\n","d"""\n`);
  assert.equal(spreadsheetCell("\t=1\n=2\r\n-3\r\n"), "\t'=1\n'=2\r\n-3\r\n");
  assert.equal(csvLine(["a\rb\x1b", "\\u{1b}", "'=1"]), "a\\u{d}b\\u{1b},\\u{5c}u{1b},''=1\n");
});

test("a list gives the same hosts however it is pasted", () => {
  const mac = "Zoe's MacBook Pro";
  for (const text of [
    `a\n${mac}\nb`,
    `\ufeffa\u00a0\r\n\r\n Zoe's\u00a0MacBook Pro\r\u200bb\r\na\r\n`,
    `a, ${mac};b\ta`,
    `"a", "${mac}", "b"`,
    `'a',\n“${mac}”,\n'b'`,
    `Hostname\r\na\r\n"${mac}"\r\n\r\nHostname\r\nb\r\n`,
    `\ta\t\n\t\t\n\t${mac}\t\n\tb\t`,
    `Name\tComputer Name\tBackup\nSmith, Jo\ta\tc\n\t\t\n"x\ny"\t${mac}\tc\n27" screen\tb\tc`,
    `"Owner";"HOST_NAME"\n"x;""y""";"a"\n1,5;${mac}\nx;b`,
    `hostname,note\na,"open\n${mac},x, y\nb`,
    `node_id,node_host,hostname\n1,a,c\n1,a,c\n2,${mac},c\n3,b,c`,
    `Servers, May\t\nExported today\n\nOwner\tHost\nx\ta\nx\t${mac}\nx\tb`,
    `Servers\r\nHostname,Owner\r\na,x\r\n${mac},x\r\nb,x`,
    `Name\n----\na   \n${mac}\nb`,
    `| Owner | Host |\n|---|:--|\n| x | a |\n| x | ${mac} |\n| x | b |`,
  ]) {
    assert.deepEqual(hostsIn(text).hosts, ["a", mac, "b"], JSON.stringify(text));
  }
  assert.deepEqual(hostsIn('"Smith, Jo"\nhost'), { hosts: ["Smith, Jo", "host"] });
  assert.deepEqual(hostsIn("Server\na"), { hosts: ["a"], heading: "Server" });
});

test("a pasted table whose hosts are in doubt is refused, with its line", () => {
  for (const [text, cause] of [
    ["a\n\nb\tc", /line 3 has several values/],
    ["a\t\n\tb", /line 2 is in another column/],
    ["Report\nHostname\na", /line 2 is a heading/],
    ["Name,Host\na,esx", /line 1 has both “Name” and “Host”/],
    ["Hostname\tHostname\na\tb", /line 1 has both/],
    ['Owner,Hostname\n"x\ny",a\nSmith, Jo,b', /line 4 has more values/],
    ["Hostname\nSmith, Jo", /line 2 has more values/],
    ["Hostname,Note\na,x\n,y", /line 3 has no host in column 1/],
  ] as const) {
    assert.throws(() => hostsIn(text), cause);
  }
});

test("leaving nodes out does not pick the others", () => {
  assert.equal(targetsOf({ ...NOBODY, notTags: ["fragile"], seenWithin: 3600 }), null);
});

test("a recorded target goes into the picker and comes out the same", () => {
  for (const target of [
    { all: true, not_tags: ["a"], seen_within: 90 },
    { host_list: ["id:7", "web-1"], platform_list: ["linux"], tag_list: ["a", "b"] },
    { all_tags: ["a", "b"] },
  ]) {
    assert.deepEqual(JSON.parse(JSON.stringify(targetsOf(choiceOf(target) ?? NOBODY))), target);
  }
});

function stats(instance: string, seconds: number, hit: number, statements: number): Stats {
  return {
    instance,
    uptime_seconds: seconds,
    serves_agents: true,
    cache: "redis",
    check_ins: { hit, fallback: hit / 6, miss: hit / 12, bypass: hit / 12 },
    database_statements: statements,
    repair_lag_seconds: null,
    max_staleness_seconds: 5,
    held_reads: 0,
    health: { status: "degraded", cache: "failing", database: "ok", repair: "ok", markers: "ok" },
  };
}

test("rates are for a minute, and never span two instances", () => {
  record(stats("a", 100, 600, 50));
  assert.deepEqual(ratesOf(record(stats("b", 105, 6, 1))), []);
  record(stats("a", 110, 660, 55));
  assert.deepEqual(ratesOf(record(stats("a", 120, 660, 55))), [
    { at: 110, hitRate: 75, checkIns: 480, statements: 30, lag: null },
    { at: 120, hitRate: null, checkIns: 0, statements: 0, lag: null },
  ]);
});

test("health names the part that fails", () => {
  const unwell = findingsOf(stats("a", 1, 0, 0)).filter(({ isWell }) => !isWell);
  assert.deepEqual(
    unwell.map(({ part }) => part),
    ["Cache"],
  );
});

test("the saving is a figure, or a reason", () => {
  const serving = stats("a", 1, 600, 0);
  assert.match(savingOf(serving), /^700 database reads saved .*: 87.5% of 800 check-ins/);
  assert.match(savingOf(stats("a", 1, 0, 0)), /^No node has checked in/);
  assert.match(savingOf({ ...serving, cache: "none" }), /has no cache/);
});

test("a search needs every word, and takes a phrase in quotes", () => {
  const cells = ["web-01", "nginx: worker (x)"];
  const finds = (search: string) => containing(search)(cells);
  assert.deepEqual(["", " NGINX  web-01", "(x)", '"nginx: worker"'].filter(finds).length, 4);
  assert.deepEqual(["nginx sshd", '"worker nginx"', "web.01"].filter(finds), []);
});

test("a table that has left something out says so", () => {
  const table = new Table();
  const add = (rows: object[]) => {
    const json = JSON.stringify(rows);
    table.add({ result: { hostname: "a", error: null } as Result, json, rows: json });
  };
  add([Object.fromEntries(Array.from({ length: 101 }, (_, column) => [`c${column}`, ""]))]);
  assert.deepEqual([table.columns.names.length, table.columns.isOverfull], [100, true]);
  add(Array(499_999).fill({}));
  assert.equal(table.isFull, false);
  add([{}]);
  assert.deepEqual([table.rows.length, table.answers, table.isFull], [500_000, 2, true]);
});

test("what a browser would not draw, or would pile up, is spelled out, and words are not", () => {
  assert.equal(printable("ad\u00admin\u200d\u3164"), String.raw`ad\u{ad}min\u{200d}\u{3164}`);
  assert.equal(printable(`e${"\u0301".repeat(5)}`), `e${"\u0301".repeat(4)}\\u{301}`);
  for (const words of [
    "👩\u200d💻",
    "❤\ufe0f",
    "1\ufe0f\u20e3",
    "می\u200cروم",
    "Vie\u0323\u0302t",
  ]) {
    assert.equal(printable(words), words);
  }
});

function sorted(order: string, cells: string[], column = "cell") {
  const [table, json] = [new Table(), JSON.stringify(cells.map((cell) => ({ [column]: cell })))];
  table.add({ result: { hostname: "a", error: null } as Result, json, rows: json });
  return new Sorter(orderOf(order), false).linesOf(table).map(({ cells }) => cells[0]);
}

test("numbers of any length sort before text, and digits in text sort as numbers", () => {
  const numbers = ["-5", "2.5", "10", "9007199254740992", "9007199254740993", "1e30"];
  const texts = [
    "web",
    "web-1",
    "WEB-1a",
    "web-02",
    "web-3",
    "web-10",
    "web-19",
    "web-100",
    "web-a",
  ];
  const rising = [...numbers, ...texts, ""];
  assert.deepEqual(sorted("2", rising.toReversed()), rising);
  assert.deepEqual(sorted("-2", rising), [...numbers.toReversed(), ...texts.toReversed(), ""]);
});

test("versions sort as versions, and fractions as fractions", () => {
  const columns: [string, string[]][] = [
    ["cell", ["9", "12.7.6", "14.9", "14.11", "15.1.1"]],
    ["cell", ["14.9", "14.10"]],
    ["os_version", ["14.9", "14.11"]],
    ["cell", ["0.125", "0.25", "0.5", "2.0"]],
    ["cell", ["9.6p1", "9.9", "9.11"]],
    ["cell", ["2.4-rc1", "2.9", "2.11"]],
    ["conversion_rate", ["0.25", "0.5", "1.75"]],
    ["build_seconds", ["0.25", "0.5", "1.75"]],
    ["cell", ["0.25", "0.5", "0.520000", "1.75", "10.00"]],
    ["cell", ["-10", "-9.5", "-0.25", "0.25", "0.5", "1.5 GB", "10.0.0.1", "n/a", ""]],
    ["cell", ["9.255.0.1", "10.0.0.9", "10.0.0.10", "10.0.2.1", "192.168.1.1", "fe80::1"]],
    ["cell", ["-9223372036854775808", "-9223372036854775807", "7", "18446744073709551615"]],
    ["cell", ["-1.50", "0.05", "0.10", "0.50", "10.00"]],
  ];
  for (const [name, rising] of columns)
    assert.deepEqual(sorted("2", rising.toReversed(), name), rising);
});
