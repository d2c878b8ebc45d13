//! Who is in the demo's fleet. It is the same in every run.

use std::time::Duration;

use Platform::{Darwin, Linux, Windows};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Platform {
    Linux,
    Darwin,
    Windows,
}

impl Platform {
    pub(super) const ALL: [Self; 3] = [Linux, Darwin, Windows];

    /// osquery's name for it, and its `platform_type` mask.
    pub(super) fn name_and_mask(self) -> (&'static str, &'static str) {
        match self {
            Linux => ("linux", "9"),
            Darwin => ("darwin", "21"),
            Windows => ("windows", "2"),
        }
    }
}

/// How many there are of each kind, their platform, what their names start with, and their tags.
/// The first tag is their purpose, which decides what they run.
const KINDS: [(u32, Platform, &str, [&str; 2]); 10] = [
    (48, Linux, "web", ["web", "production"]),
    (16, Linux, "db", ["database", "production"]),
    (64, Linux, "kube", ["kubernetes", "production"]),
    (16, Linux, "stage-web", ["web", "staging"]),
    (24, Linux, "ci", ["build", "staging"]),
    (12, Windows, "dc", ["directory", "production"]),
    (52, Darwin, "mbp", ["laptop", "engineering"]),
    (16, Darwin, "mba", ["laptop", "design"]),
    (32, Windows, "lt", ["laptop", "sales"]),
    (20, Windows, "fin", ["laptop", "finance"]),
];
const SITES: [&str; 3] = ["fra", "iad", "sin"];
const OWNERS: [&str; 20] = [
    "ada", "bruno", "chen", "dara", "emeka", "farah", "goran", "hana", "ines", "jonas", "kofi",
    "lena", "mateo", "nadia", "omar", "priya", "quinn", "rosa", "sven", "tomoko",
];
const FAILURES: [&str; 2] = ["distributed query is denylisted", "database or disk is full"];

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub(super) number: u32,
    pub(super) hostname: String,
    pub(super) platform: Platform,
    pub(super) tags: [&'static str; 2],
    /// Who is logged in.
    pub(super) owner: &'static str,
    pub(super) temper: Temper,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Temper {
    Prompt,
    /// It checks in this seldom.
    Slow(Duration),
    /// It was last seen this long ago.
    Offline(Duration),
    /// It answers everything with this.
    Failing(&'static str),
}

impl Member {
    pub(super) fn purpose(&self) -> &'static str {
        self.tags[0]
    }

    /// Whether it runs an intruder's program, for a hunt to find.
    pub(super) fn is_compromised(&self) -> bool {
        self.number % 67 == 11
    }
}

pub(super) fn all() -> impl Iterator<Item = Member> {
    let places = KINDS.into_iter().flat_map(|kind| (1..=kind.0).map(move |place| (kind, place)));
    places.zip(1_u32..).map(|(((_, platform, prefix, tags), place), number)| {
        let (hostname, owner) = if tags[0] == "laptop" {
            let owner = OWNERS[number as usize % OWNERS.len()];
            (format!("{prefix}-{owner}-{place:02}.corp.example"), owner)
        } else {
            let site = SITES[place as usize % SITES.len()];
            (format!("{prefix}-{place:02}.{site}.example"), "deploy")
        };
        Member { number, hostname, platform, tags, owner, temper: temper(number, tags[0]) }
    })
}

/// The web and database servers are all prompt, so that a query to them completes.
fn temper(number: u32, purpose: &str) -> Temper {
    let seconds = |count: u32| Duration::from_secs(count.into());
    match purpose {
        "web" | "database" => Temper::Prompt,
        _ if number % 37 == 5 => Temper::Failing(FAILURES[number as usize % FAILURES.len()]),
        "laptop" if number.is_multiple_of(9) => {
            Temper::Offline(seconds(3_600 * (2 + number * 7 % 200)))
        }
        "laptop" | "build" if number % 7 == 3 => Temper::Slow(seconds(10 + number % 20)),
        _ => Temper::Prompt,
    }
}
