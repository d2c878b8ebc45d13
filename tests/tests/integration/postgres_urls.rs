//! A PostgreSQL URL gets from `SqlStore` the verdict that it gets from `psql`.

mod certificates;

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::atomic::{AtomicU32, Ordering},
};

use dispatch_queries::{ErrorKind, NewQuery, NodeId, PendingWork, QueryStore, SqlStore};
use dispatch_tests::{eventually, servers::Postgres};
use tempfile::TempDir;
use tokio::process::Command;

use self::Verdict::{Encrypted, Plain, Refused};

const RULES: &str = "
    local     all all                          trust
    hostssl   all tls_only        127.0.0.1/32 trust
    hostnossl all plain_only      127.0.0.1/32 trust
    hostssl   all by_certificate  127.0.0.1/32 cert
    host      all by_password     127.0.0.1/32 scram-sha-256
    host      all in_the_clear    127.0.0.1/32 password
    host      all postgres        127.0.0.1/32 trust
    host      all +odd            127.0.0.1/32 scram-sha-256
";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Encrypted,
    Plain,
    /// With these words in our error.
    Refused(&'static str),
}

struct Rig {
    server: Postgres,
    /// The certificates, the password file and the server's socket.
    folder: TempDir,
    logins: AtomicU32,
}

impl Rig {
    async fn start() -> Self {
        // A socket's path must be short.
        let folder = TempDir::with_prefix_in("dispatch-", "/tmp").unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        let mut files = certificates::files();
        files.extend([("pg_hba.conf", RULES.into()), ("pgpass", "*:*:*:by_password:a+b#?".into())]);
        for (name, text) in &files {
            fs::write(folder.path().join(name), text).unwrap();
            fs::set_permissions(folder.path().join(name), Permissions::from_mode(0o600)).unwrap();
        }
        let sockets = format!("unix_socket_directories={}", folder.path().display());
        let settings = ["ssl_key_file=key", "ssl_ca_file=root", "log_connections=on", &sockets];
        let files: Vec<_> = files.iter().map(|(name, text)| (*name, text.as_str())).collect();
        let server = Postgres::start_with(&settings, &files);
        for role in ["tls_only", "plain_only", "by_certificate", "by_password", "in_the_clear"] {
            server.administer(&format!("CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'a+b#?'"));
        }
        Self { server, folder, logins: 0.into() }
    }

    /// Turns TLS on, with this certificate.
    async fn present(&self, certificate: &str) {
        self.server.administer(&format!(
            "ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_cert_file = '{certificate}';
            SELECT pg_reload_conf()"
        ));
        let is_loaded = async || self.server.administer("SHOW ssl_cert_file") == certificate;
        eventually("the server has its new certificate", is_loaded).await;
    }

    /// Fills in `PORT`, and `~` for the folder. What starts with a parameter goes to `db.test`.
    fn url(&self, pattern: &str) -> String {
        let url = match pattern.contains("://") {
            true => pattern.to_owned(),
            false => {
                format!("postgres://postgres@db.test:PORT/postgres?hostaddr=127.0.0.1&{pattern}")
            }
        };
        let folder = self.folder.path().to_str().unwrap().replace('/', "%2F");
        url.replace("PORT", &self.server.port().to_string()).replace('~', &folder)
    }

    /// A URL whose logins can be found in the server's log, and the text to find them by.
    fn marked_url(&self, pattern: &str) -> (String, String) {
        let mark =
            format!("application_name=login{}.", self.logins.fetch_add(1, Ordering::Relaxed));
        let url = self.url(pattern);
        let separator = if url.ends_with(['?', '&']) { "" } else { "&" };
        (format!("{url}{separator}{mark}"), mark)
    }

    fn transport(&self, mark: &str) -> Verdict {
        let log = self.server.log();
        let login = log.lines().rfind(|line| line.contains(mark)).expect("a login");
        if login.contains("SSL enabled") { Encrypted } else { Plain }
    }

    async fn psql(&self, pattern: &str) -> Result<Verdict, String> {
        let (url, mark) = self.marked_url(pattern);
        let mut psql = Command::new("psql");
        let output = psql.args(["--no-psqlrc", "--no-password", "--command=", &url]).output();
        match output.await.expect("psql, which tests/run installs") {
            output if output.status.success() => Ok(self.transport(&mark)),
            output => Err(String::from_utf8_lossy(&output.stderr).into_owned()),
        }
    }

    async fn store(&self, pattern: &str) -> Result<Verdict, String> {
        let (url, mark) = self.marked_url(pattern);
        // To find that there are no tables, it has to get in.
        match SqlStore::builder().migrate(false).connect(&url).await.unwrap_err() {
            error if error.kind() == ErrorKind::IncompatibleSchema => Ok(self.transport(&mark)),
            error => Err(error.to_string()),
        }
    }

    async fn assert_ours(&self, cases: &[(&str, Verdict)]) {
        for &(pattern, expected) in cases {
            match (self.store(pattern).await, expected) {
                (Err(error), Refused(words)) => {
                    assert!(error.contains(words), "{pattern}: {error}")
                }
                (verdict, _) => assert_eq!(verdict, Ok(expected), "{pattern}"),
            }
        }
    }

    async fn assert_both(&self, cases: &[(&str, Verdict)]) {
        for &(pattern, expected) in cases {
            match (self.psql(pattern).await, expected) {
                (Err(_), Refused(_)) => {}
                (verdict, _) => assert_eq!(verdict, Ok(expected), "psql, on {pattern}"),
            }
        }
        self.assert_ours(cases).await;
    }
}

const FULL: &str = "sslmode=verify-full&sslrootcert=~/root";
const BOUND: &str = "user=by_password&password=a+b#?&channel_binding=require";
const UNTRUSTED: Verdict = Refused("does not lead to a current root");
const MISNAMED: Verdict = Refused("is not for this host's name");

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn hosts_and_logins_are_read_as_psql_reads_them() {
    let rig = Rig::start().await;
    rig.server.administer(r#"CREATE DATABASE "a+b#c@d""#);
    rig.assert_both(&[
        ("postgresql://postgres@127.0.0.1:PORT?", Plain),
        // There is no socket for the first port.
        ("postgres://postgres@~:1,127.0.0.1:PORT?target_session_attrs=read-write", Plain),
        ("postgres://?host=~/none,127.0.0.1&port=PORT&user=postgres", Plain),
        ("postgres://postgres@~:PORT?sslmode=verify-full", Plain),
        ("postgres://postgres@[::ffff:127.0.0.1]:PORT?", Plain),
        ("postgres://postgres@127.0.0.1:PORT/a+b#c@d?", Plain),
        ("postgres://by_password:a+b#?@127.0.0.1:PORT/postgres?", Plain),
        ("user=by_password&passfile=~/pgpass", Plain),
        ("user=by_password&password=wrong&passfile=~/pgpass", Refused("authentication failed")),
        ("options=-c%20work_mem%3D8MB&keepalives_idle=5&connect_timeout=30", Plain),
        ("options=-c%20no_such%3D1", Refused("no_such")),
        ("colour=blue", Refused("`colour`")),
        ("sslmode=require", Refused("does not support TLS")),
        ("ssl=true", Refused("does not support TLS")),
        ("sslrootcert=~/root", Plain),
        ("gssencmode=require", Refused("`gssencmode`")),
        ("target_session_attrs=standby", Refused("`target_session_attrs`")),
        ("host=~&hostaddr=&requirepeer=someone", Refused("`requirepeer`")),
        (BOUND, Refused("channel_binding")),
    ])
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn any_user_and_password_log_in_as_with_psql() {
    let rig = Rig::start().await;
    rig.present("usual").await;
    rig.server.administer("CREATE ROLE odd");
    let long = "🈚".repeat(17);
    let logins = [
        ("a=b,c", "plain"),
        ("crab🦀", "🦀 claws"),
        ("tab", "a\tb"),
        // SASLprep changes the first, and would change the others if it did not prohibit them.
        ("prepared", "ﬁ\u{a0}Ⅸ\u{ad}"),
        ("squared", "🈚"),
        ("long", &long),
        ("nothing", "\u{ad}"),
        ("שם", "א™"),
    ];
    let encoded = |text: &str| text.bytes().map(|byte| format!("%{byte:02X}")).collect::<String>();
    let ways =
        [("", Encrypted), ("sslmode=disable", Plain), ("channel_binding=require", Encrypted)];
    for (turn, (user, password)) in logins.into_iter().enumerate() {
        rig.server.administer(&format!(
            r#"SET client_encoding = UTF8; CREATE ROLE "{user}" LOGIN PASSWORD '{password}' IN ROLE odd"#
        ));
        let login = format!("user={}&password={}", encoded(user), encoded(password));
        let (way, verdict) = ways[turn % ways.len()];
        rig.assert_both(&[(&format!("{login}&{way}"), verdict)]).await;
    }
    let wrong = format!("user=tab&password={}", encoded("🦀"));
    rig.assert_both(&[(&wrong, Refused("authentication failed"))]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn tls_is_negotiated_as_psql_negotiates_it() {
    let rig = Rig::start().await;
    rig.present("usual").await;
    rig.assert_both(&[
        ("", Encrypted),
        ("sslmode=disable", Plain),
        ("sslmode=allow", Plain),
        ("sslmode=allow&user=tls_only", Encrypted),
        ("sslmode=disable&user=tls_only", Refused("pg_hba.conf")),
        ("user=plain_only", Plain),
        ("sslmode=require&user=plain_only", Refused("pg_hba.conf")),
        ("sslrootcert=~/other_root", Plain),
        ("sslrootcert=~/other_root&user=tls_only", UNTRUSTED),
        ("sslmode=require&sslrootcert=~/root&host=other.test", Encrypted),
        ("sslmode=require&sslrootcert=~/other_root", UNTRUSTED),
        ("sslmode=require&sslrootcert=~/pgpass", Refused("`sslrootcert`")),
        ("sslmode=verify-ca", Refused("`sslrootcert`")),
        ("sslmode=verify-ca&sslrootcert=~/root&host=other.test", Encrypted),
        ("sslmode=verify-full", UNTRUSTED),
        ("sslmode=verify-full&sslrootcert=~/absent", Refused("`sslrootcert`")),
        (FULL, Encrypted),
        (&format!("{FULL}&host=DB.Test&sslsni=0"), Encrypted),
        (&format!("{FULL}&host=127.0.0.1"), Encrypted),
        (&format!("{FULL}&host=server"), MISNAMED),
        (&format!("{FULL}&sslcrl=~/crl"), Encrypted),
        ("user=by_certificate&sslcert=~/client&sslkey=~/key", Encrypted),
        ("user=by_certificate&sslmode=require", Refused("certificate")),
        ("user=by_certificate&sslmode=require&sslcert=~/client", Refused("`sslkey`")),
        (
            "user=by_certificate&sslmode=require&sslcert=~/client&sslkey=~/other_key",
            Refused("`sslkey` does not belong to the certificate"),
        ),
        ("sslmode=verify-full&sslrootcert=~/root_from_windows", Encrypted),
        ("sslmode=require&sslcert=~/own_authority&sslkey=~/key", Refused("UnknownCA")),
        (BOUND, Encrypted),
        (&format!("{BOUND}&password=wrong"), Refused("authentication failed")),
        (&format!("{BOUND}&user=in_the_clear"), Refused("channel_binding")),
        ("channel_binding=require", Refused("channel_binding")),
    ])
    .await;

    // `psql` knows neither sqlx's spellings nor, before version 16, `require_auth`.
    rig.assert_ours(&[
        ("ssl-mode=verify-full&ssl-ca=~/root&statement-cache-capacity=10", Encrypted),
        ("user=by_certificate&ssl-cert=~/client&ssl-key=~/key&options[work_mem]=8MB", Encrypted),
        ("user=by_certificate&sslcert=~/client_last&sslkey=~/key", Encrypted),
        ("user=by_password&passfile=~/pgpass&require_auth=scram-sha-256", Encrypted),
        ("user=by_password&passfile=~/pgpass&require_auth=!password&sslmode=disable", Plain),
        ("user=in_the_clear&password=a+b#?&require_auth=scram-sha-256", Refused("`require_auth`")),
        ("host=~&hostaddr=&require_auth=none", Plain),
        ("host=~&hostaddr=&require_auth=!none", Refused("`require_auth`")),
    ])
    .await;

    // `psql` goes on without these files, and under `prefer` even without TLS.
    rig.assert_ours(&[
        ("sslmode=require&sslrootcert=~/absent", Refused("`sslrootcert` does not exist")),
        ("sslrootcert=~/absent", Refused("`sslrootcert` does not exist")),
        ("sslmode=allow&sslrootcert=~/absent", Refused("`sslrootcert` does not exist")),
        ("sslrootcert=~/pgpass", Refused("`sslrootcert`")),
        ("sslrootcert=~/root&sslcrl=~/absent", Refused("`sslcrl` does not exist")),
        ("sslcrl=~/crl", Refused("`sslcrl`")),
        ("sslcert=~/absent&sslkey=~/key", Refused("`sslcert` does not exist")),
        ("sslcert=~/client&sslkey=~/absent", Refused("`sslkey` does not exist")),
        ("passfile=~/absent", Refused("`passfile` does not exist")),
        ("sslmode=disable&sslrootcert=~/absent", Plain),
    ])
    .await;

    rig.server.administer("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'");
    rig.present("version_1").await;
    let newer = "sslmode=require&ssl_min_protocol_version=TLSv1.3";
    rig.assert_both(&[("", Encrypted), (FULL, Encrypted), (newer, Refused("ProtocolVersion"))])
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn certificates_are_judged_as_psql_judges_them() {
    let rig = Rig::start().await;
    let trusting = |roots| format!("sslmode=verify-full&sslrootcert=~/{roots}");
    let calling = |host| format!("{FULL}&host={host}");
    let (other, odd) = (&*trusting("other_root"), &*trusting("odd_roots"));
    let cases: &[(&str, &[(&str, Verdict)])] = &[
        (
            "version_1",
            &[
                ("", Encrypted),
                ("sslmode=require", Encrypted),
                (FULL, Encrypted),
                (BOUND, Encrypted),
                (&calling("other.test"), MISNAMED),
                (other, Refused("is not trusted")),
                (&trusting("version_1"), UNTRUSTED),
            ],
        ),
        ("own_authority", &[(&trusting("own_authority"), Encrypted), (FULL, Refused("root"))]),
        ("common_name", &[(FULL, Encrypted), (&calling("127.0.0.1"), MISNAMED)]),
        (
            "wildcard",
            &[
                (&calling("a.db.test"), Encrypted),
                (&calling("a.b.db.test"), MISNAMED),
                (FULL, MISNAMED),
            ],
        ),
        // Its signature uses SHA-384, and so must channel binding.
        ("chain", &[(FULL, Encrypted), (BOUND, Encrypted), (&trusting("middle"), UNTRUSTED)]),
        (
            "bare_chain",
            &[(FULL, Refused("an intermediate")), (&trusting("middle_and_root"), Encrypted)],
        ),
        ("expired", &[(FULL, Refused("expired")), ("sslmode=require", Encrypted)]),
        ("expired_version_1", &[(FULL, Refused("expired"))]),
        ("for_clients", &[(FULL, Refused("use by a server"))]),
        ("revoked", &[(FULL, Encrypted), (&format!("{FULL}&sslcrl=~/crl"), Refused("revoked"))]),
        ("under_lapsed_root", &[(odd, UNTRUSTED)]),
        ("too_deep", &[(odd, UNTRUSTED)]),
        ("outside_constraint", &[(odd, MISNAMED)]),
        ("under_no_authority", &[(odd, UNTRUSTED)]),
    ];
    for (certificate, cases) in cases {
        println!("the server presents {certificate}");
        rig.present(certificate).await;
        rig.assert_both(cases).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/run"]
async fn a_store_works_over_checked_connections_and_closes_them() {
    let rig = Rig::start().await;
    rig.present("usual").await;
    let store = SqlStore::connect(&rig.url(&format!("{FULL}&{BOUND}"))).await.unwrap();
    // Larger than any buffer on the way.
    let (sql, node) = (format!("SELECT '{}'", "x".repeat(60_000)), NodeId::new(1));
    store.create(&NewQuery::new(&sql), &[node]).await.unwrap();
    assert_eq!(store.pending(node).await.unwrap()[0].sql(), sql);

    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE usename = 'by_password'";
    assert_ne!(rig.server.administer(sessions), "0");
    drop(store);
    eventually("the sessions end", async || rig.server.administer(sessions) == "0").await;
}
