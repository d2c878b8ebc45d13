//! What needs no server, or an environment of its own. The integration tests ask `psql` the rest.

use std::fs;

use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, duplex},
    net::TcpListener,
};

use super::*;
use crate::ErrorKind;

fn parse_at(url: &str, variables: &[(&str, &str)], home: Option<&Path>) -> Result<Address, Error> {
    let variable =
        |name: &str| variables.iter().find(|(set, _)| *set == name).map(|(_, it)| (*it).to_owned());
    Address::parse_in(url, &Environment { variable: &variable, home: home.map(Path::to_owned) })
}

fn login(url: &str) -> Arc<Login> {
    parse_at(url, &[], None).unwrap().hosts.remove(0).login
}

fn home_with(name: &str, text: &str) -> TempDir {
    let home = TempDir::new().unwrap();
    let file = home.path().join(name);
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
    home
}

#[test]
fn each_host_has_its_port() {
    for (url, hosts) in [
        ("postgres://a", "[a:7]"),
        ("postgres://a:1,b,[::1]:3/db", "[a:1, b:5432, [::1]:3]"),
        ("postgres://ignored?host=a,b&port=9", "[a:9, b:9]"),
        ("postgres://%2Frun%2Fpg:1", "[/run/pg/.s.PGSQL.1]"),
        ("postgres://?host=%40abstract", "[@abstract/.s.PGSQL.7]"),
        ("postgres://?hostaddr=127.0.0.1,::1", "[127.0.0.1:7, [::1]:7]"),
        ("postgres://a%0A", r"[a\n:7]"),
    ] {
        let address = parse_at(url, &[("PGPORT", "7")], None).unwrap();
        assert_eq!(format!("{:?}", address.hosts()), hosts);
    }
}

#[test]
fn a_password_is_read_as_it_was_meant() {
    for (url, password) in [
        ("postgres://u:a+b#c?d:e@h/db", "a+b#c?d:e"),
        ("postgres://u:a@b@h/db", "a@b"),
        ("postgres://u:50%off%2F@h", "50%off/"),
        ("postgres://u:first@h?password=a+b=#", "a+b=#"),
        ("postgres://h?user=u&password=a@b", "a@b"),
    ] {
        assert_eq!(login(url).password.as_deref(), Some(password), "{url}");
    }
}

#[test]
fn a_host_that_may_be_a_piece_of_the_password_is_not_shown() {
    for url in ["postgres://user:12/ab@host/db", "postgres://user:a@b:12/c@host/db"] {
        let address = parse_at(url, &[], None).unwrap();
        assert_eq!(format!("{address:?}"), "Address { hosts: [host 1 of the URL] }");
    }
}

#[test]
fn the_spellings_of_sqlx_keep_their_meaning() {
    let login = login("postgres://h?options=-c+a%3D1&options[b]=x+y&ssl-mode=VERIFY-FULL");
    assert!(login.options.get_options().unwrap().ends_with(r"-c a=1 -c b=x\ y"));
    assert_eq!(login.tls.mode, Mode::VerifyFull);
}

#[test]
fn what_we_cannot_take_is_named() {
    for (query, name) in [
        ("sslmod=require", "`sslmod`"),
        ("sslmode=", "`sslmode`"),
        ("gssencmode=require", "`gssencmode`"),
        ("sslcrldir=/lists", "`sslcrldir`"),
        ("sslcertmode=require", "`sslcertmode`"),
        ("sslnegotiation=direct", "`sslnegotiation`"),
        ("sslrootcert=system&sslmode=require", "sslrootcert=system"),
        ("ssl_max_protocol_version=TLSv1.1", "`ssl_max_protocol_version`"),
        ("target_session_attrs=standby", "`target_session_attrs`"),
        ("target_session_attrs=read-only", "`target_session_attrs`"),
        ("host=/run/pg&requirepeer=postgres", "`requirepeer`"),
        ("require_auth=md5,!password", "`require_auth`"),
        ("channel_binding=yes", "`channel_binding`"),
        ("connect_timeout=soon", "`connect_timeout`"),
        ("port=1,2", "`port`"),
        ("hostaddr=::1,::1", "`hostaddr`"),
        ("service=absent", "`service`"),
        ("password=a&b=c", "parameter 2"),
    ] {
        let error = parse_at(&format!("postgres://h?{query}"), &[], None).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidUrl);
        assert!(error.to_string().contains(name), "{query}: {error}");
    }
    let error = parse_at("postgres://h", &[("PGGSSENCMODE", "require")], None).unwrap_err();
    assert!(error.to_string().contains("PGGSSENCMODE"), "{error}");
}

#[cfg(unix)]
#[test]
fn the_url_comes_before_the_service_file_and_that_before_the_environment() {
    let home = home_with(".pg_service.conf", "[a]\nport=1\n[b]\r\n# x\r\nport=2\r\nuser=file\r\n");
    let variables =
        [("PGSERVICE", "b"), ("PGPORT", "3"), ("PGHOST", "h"), ("PGSSLMODE", "require")];
    let address = parse_at("postgres://url@", &variables, Some(home.path())).unwrap();
    let host = &address.hosts()[0];
    assert_eq!(host.to_string(), "h:2");
    assert_eq!((host.login.database.as_str(), host.login.tls.mode), ("url", Mode::Require));
}

#[cfg(unix)]
#[tokio::test]
async fn each_host_finds_its_password_in_a_private_password_file() {
    use std::os::unix::fs::PermissionsExt;

    let lines = "broken\na:5432:u:u:first\\:\r\n\\:\\:1:*:*:*:second\nlocalhost:*:*:u:third:x";
    let home = home_with(".pgpass", lines);
    let address = parse_at("postgres://u@a,[::1],%2Frun,b", &[], Some(home.path())).unwrap();
    for (mode, expected) in
        [(0o600, [Some("first:"), Some("second"), Some("third"), None]), (0o640, [None; 4])]
    {
        fs::set_permissions(home.path().join(".pgpass"), fs::Permissions::from_mode(mode)).unwrap();
        for (host, expected) in address.hosts().iter().zip(expected) {
            assert_eq!(host.password().await.as_deref(), expected, "{host}");
        }
    }
}

#[cfg(unix)]
#[test]
fn roots_in_the_home_folder_or_the_environment_turn_checking_on() {
    let pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    let home = home_with(".postgresql/root.crt", pem);
    let checks = |variables, home| {
        let address = parse_at("postgres://h?sslmode=require", variables, home).unwrap();
        !address.hosts[0].login.tls.load().unwrap().only_encrypts
    };
    let inline = [("PGSSLROOTCERT", pem)];
    assert!(!checks(&[], None));
    assert!(checks(&[], Some(home.path())));
    assert!(checks(&inline, None));
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for (query, limit) in [("", "5s"), ("connect_timeout=0", "5s"), ("connect_timeout=9", "9s")] {
        let url = format!("postgres://{}?{query}", silent.local_addr().unwrap());
        let address = parse_at(&url, &[], None).unwrap();
        let connect = tokio::spawn(async move { address.hosts[0].connect().await });
        let error = connect.await.unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Timeout);
        assert!(error.to_string().ends_with(limit), "{error}");
    }
}

fn relay(query: &str) -> Relay {
    let demands = login(&format!("postgres://h?{query}")).demands.clone();
    Relay { database: "db".into(), demands, scram: Scram::new("", None) }
}

const ACCEPTED: &[u8] = b"R\0\0\0\x08\0\0\0\0";
const ASKS_FOR_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";
const ASKS_FOR_MD5: &[u8] = b"R\0\0\0\x0c\0\0\0\x05salt";
const READY: &[u8] = b"Z\0\0\0\x05I";

#[tokio::test]
async fn the_relay_carries_nothing_for_a_client_without_its_token() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut stranger = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    stranger.write_all(b"\0\0\0\x10\0\x03\0\0user\0u\0\0").await.unwrap();
    let (ours, mut server) = duplex(1024);
    relay("").carry(listener, "token".into(), ours).await.unwrap_err();
    assert_eq!(server.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn the_relay_ends_with_its_connection_though_the_server_is_silent() {
    let (ours, mut server) = duplex(1024);
    server.write_all(&[ACCEPTED, READY].concat()).await.unwrap();
    drop(relay("").connect(ours, PgConnectOptions::new_without_pgpass()).await.unwrap());
    server.read_to_end(&mut Vec::new()).await.unwrap();
    // A write fails once our end is dropped, and not when it is only shut down.
    server.write_all(b"x").await.unwrap_err();
}

#[tokio::test]
async fn require_auth_holds_until_the_server_is_ready() {
    for script in [&[READY][..], &[ASKS_FOR_MD5, ACCEPTED, ASKS_FOR_PASSWORD, ACCEPTED, READY]] {
        let (ours, mut server) = duplex(1024);
        server.write_all(&script.concat()).await.unwrap();
        let options = PgConnectOptions::new_without_pgpass().password("hunter2");
        let error = relay("require_auth=md5").connect(ours, options).await.unwrap_err();
        assert!(error.to_string().contains("`require_auth`"), "{error}");
        let mut received = Vec::new();
        server.read_to_end(&mut received).await.unwrap();
        assert!(!String::from_utf8_lossy(&received).contains("hunter2"));
    }
}

#[test]
fn a_missing_file_is_an_error_unless_the_environment_names_it_for_our_own_login() {
    let check = |name, url| {
        let address =
            parse_at(url, &[(name, "/absent/file")], None).map_err(|it| it.to_string())?;
        address.hosts[0].login.check_named_files(Mode::Prefer)
    };
    for name in ["PGSSLCERT", "PGSSLKEY", "PGPASSFILE"] {
        assert_eq!(check(name, "postgres://h"), Ok(()));
    }
    for (name, url) in [
        ("PGSSLROOTCERT", "postgres://h"),
        ("PGSSLCRL", "postgres://h"),
        ("PGSERVICEFILE", "postgres://h?service=a"),
    ] {
        assert!(check(name, url).unwrap_err().contains("does not exist"), "{name}");
    }
}
