//! A made-up machine: how it enrols, and what it answers.

use serde_json::{Map, Value, json};

use super::{carver, host::Host};

const TABLES: &str = "os_version, osquery_info, processes, system_info, uptime and users";

/// The machine with this number is the same in every run, so a rerun adds no nodes to a server.
#[derive(Clone, Copy, Debug)]
pub(super) struct Machine(pub(super) u32);

impl Host for Machine {
    fn name(&self) -> String {
        format!("simulated-{}", self.0)
    }

    fn enrollment(&self, secret: &str) -> Value {
        let details = ["os_version", "osquery_info", "system_info"].into_iter();
        let details = details.filter_map(|name| Some((name.to_owned(), self.table(name)?.pop()?)));
        json!({
            "enroll_secret": secret,
            "host_identifier": self.name(),
            "platform_type": self.platform().0,
            "host_details": details.collect::<Map<_, _>>(),
        })
    }

    async fn answer(&self, sql: &str) -> Result<Vec<Value>, String> {
        self.rows(sql)
    }
}

impl Machine {
    /// osquery's `platform_type` mask, its `platform`, and the name of the system.
    fn platform(self) -> (&'static str, &'static str, &'static str) {
        match self.0 % 5 {
            4 => ("21", "darwin", "Simulated macOS"),
            0 => ("2", "windows", "Simulated Windows"),
            _ => ("9", "linux", "Simulated Linux"),
        }
    }

    /// The rows for `SELECT columns FROM table`, or an error in osquery's words. Any other SQL
    /// gets a row that says so, since rows that ignored a `WHERE` would look like a fault.
    fn rows(self, sql: &str) -> Result<Vec<Value>, String> {
        if let Some(rows) = carver::answer(sql) {
            return Ok(rows);
        }
        let sql = sql.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let Some((columns, table)) = plain_select(&sql) else {
            return Ok(vec![json!({"simulated": "this node runs only SELECT columns FROM table"})]);
        };
        let unknown = || format!("no such table: {table} (a simulated node has {TABLES})");
        let rows = self.table(table).ok_or_else(unknown)?;
        if columns == ["*"] {
            return Ok(rows);
        }
        let cell = |row: &Value, name: &str| match row.get(name) {
            Some(cell) => Ok((name.to_owned(), cell.clone())),
            None => Err(format!("no such column: {name}")),
        };
        let narrowed = |row| columns.iter().map(|name| cell(row, name)).collect::<Result<_, _>>();
        rows.iter().map(|row| narrowed(row).map(Value::Object)).collect()
    }

    fn table(self, name: &str) -> Option<Vec<Value>> {
        let mut random = fastrand::Rng::with_seed(self.0.into());
        let (_, platform, system) = self.platform();
        let uuid = format!("00000000-0000-0000-0000-{:012}", self.0);
        Some(match name {
            "os_version" => vec![json!({
                "name": system,
                "version": format!("1.{}", random.u8(..4)),
                "platform": platform,
                "arch": "x86_64",
            })],
            "osquery_info" => {
                vec![json!({"version": "simulated", "uuid": uuid, "build_platform": platform})]
            }
            "system_info" => vec![json!({
                "hostname": self.name(),
                "uuid": uuid,
                "cpu_brand": "Simulated CPU",
                "cpu_logical_cores": (2 << random.u8(..4)).to_string(),
                "physical_memory": (4_u64 << 30 << random.u8(..4)).to_string(),
                "hardware_vendor": "qdispatch simulate",
                "hardware_serial": format!("SIM{:07}", self.0),
            })],
            "uptime" => {
                let seconds = random.u32(..90 * 86_400);
                vec![json!({
                    "days": (seconds / 86_400).to_string(),
                    "hours": (seconds / 3_600 % 24).to_string(),
                    "minutes": (seconds / 60 % 60).to_string(),
                    "seconds": (seconds % 60).to_string(),
                    "total_seconds": seconds.to_string(),
                })]
            }
            "users" => vec![
                json!({"uid": "0", "username": "simulated-admin", "shell": "/bin/sh"}),
                json!({"uid": "1000", "username": "simulated-user", "shell": "/bin/sh"}),
            ],
            "processes" => Vec::from(["simulated-init", "simulated-agent"].map(|name| {
                let pid = random.u16(1..).to_string();
                json!({"pid": pid, "name": name, "path": format!("/bin/{name}"), "uid": "0"})
            })),
            _ => return None,
        })
    }
}

/// The columns and the table, from SQL in lower case with single spaces.
fn plain_select(sql: &str) -> Option<(Vec<&str>, &str)> {
    let sql = sql.trim_end_matches([';', ' ']).strip_prefix("select ")?;
    let (columns, table) = sql.split_once(" from ")?;
    let columns: Vec<_> = columns.split(',').map(str::trim).collect();
    let is_name = |word: &str| word.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let is_list = columns == ["*"] || columns.iter().copied().all(is_name);
    (is_list && is_name(table)).then_some((columns, table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_select_gets_its_columns_in_its_order() {
        let rows = Machine(4).rows("select Platform,name\nFROM os_version;").unwrap();
        assert_eq!(
            Value::from(rows).to_string(),
            r#"[{"platform":"darwin","name":"Simulated macOS"}]"#
        );
    }

    #[test]
    fn every_table_that_the_error_names_exists() {
        let error = Machine(1).rows("SELECT * FROM nope").unwrap_err();
        assert!(error.starts_with("no such table: nope"));
        for table in TABLES.replace(" and", ",").split(", ") {
            assert!(!Machine(1).rows(&format!("SELECT * FROM {table}")).unwrap().is_empty());
        }
        assert_eq!(Machine(1).rows("SELECT x FROM uptime").unwrap_err(), "no such column: x");
    }

    #[test]
    fn other_sql_gets_a_row_that_says_so() {
        for sql in [
            "SELECT 1",
            "SELECT * FROM users WHERE uid = 0",
            "SELECT count(*) FROM users",
            "SELECT uid AS id FROM users",
            "SELECT FROM users",
        ] {
            assert!(Machine(1).rows(sql).unwrap()[0]["simulated"].is_string(), "{sql}");
        }
    }
}
