// Writes the page's files to the folder given, or to server/page, which the binary embeds.

import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { build } from "esbuild";

const here = (path) => resolve(import.meta.dirname, path);
const out = process.argv[2] ? resolve(process.argv[2]) : here("../server/page");
mkdirSync(out, { recursive: true });

const { metafile } = await build({
  absWorkingDir: here("."),
  entryPoints: [
    { in: "src/main.tsx", out: "app" },
    { in: "src/styles/app.css", out: "app" },
  ],
  outdir: out,
  bundle: true,
  minify: true,
  format: "esm",
  target: ["chrome123", "firefox124", "safari17.5"],
  legalComments: "none",
  banner: { js: "// Built from web/. The libraries' licences are in LICENSES.txt." },
  metafile: true,
});
for (const name of ["index.html", "icon.svg"]) {
  copyFileSync(here(`src/${name}`), resolve(out, name));
}

const folders = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const licences = [...new Set(folders)].sort().map((folder) => {
  const { name, version } = JSON.parse(readFileSync(here(`${folder}/package.json`), "utf8"));
  return `== ${name} ${version}\n\n${readFileSync(here(`${folder}/LICENSE`), "utf8").trim()}\n`;
});
writeFileSync(
  resolve(out, "LICENSES.txt"),
  ["app.js includes these libraries.\n", ...licences].join("\n"),
);
