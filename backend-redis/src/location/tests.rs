use dispatch_cache_core::CacheErrorKind;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::Location;

fn parse(url: &str) -> Location {
    Location::parse(url).unwrap_or_else(|error| panic!("{url}: {error}"))
}

fn deployment(url: &str) -> String {
    format!("{:?}", parse(url).deployment)
}

#[track_caller]
fn assert_refused(url: &str, reason: &str) {
    let Err(error) = Location::parse(url) else { panic!("{url} was accepted") };
    assert_eq!(error.kind(), CacheErrorKind::Config);
    assert!(error.to_string().contains(reason), "{url}: {error}");
    assert!(!format!("{error} {error:?}").contains("s3cret"), "{url}: {error:?}");
}

#[test]
fn a_single_server_has_a_default_port_and_database() {
    assert_eq!(deployment("redis://cache"), "Single(cache:6379)");
    assert_eq!(deployment("redis://[::1]:7000/"), "Single([::1]:7000)");
    assert_eq!(parse("redis://cache").login.database, 0);
    assert_eq!(parse("redis://cache/3").login.database, 3);
    assert!(parse("rediss://cache").tls && !parse("redis://cache").tls);
}

#[test]
fn a_url_from_a_file_or_a_keyboard_reads_as_a_clean_one() {
    for url in ["\u{feff}redis://cache:7\r\n", "  redis://cache:7 ", "REDIS://cache:7/"] {
        assert_eq!(deployment(url), "Single(cache:7)");
    }
}

#[test]
fn credentials_are_percent_decoded() {
    let login = parse("redis://a%20b:p%2F%40:@+x@cache").login;
    assert_eq!(login.username.as_deref(), Some("a b"));
    assert_eq!(login.password.as_deref(), Some("p/@:@+x"));
    assert_eq!(parse("redis://:p@cache").login.username, None);
}

#[test]
fn a_bad_url_names_its_fault_and_not_its_password() {
    for (url, reason) in [
        ("", "must start with"),
        ("s3cret@cache:6379", "must start with"),
        ("http://:s3cret@cache", "must start with"),
        ("redis+ring://:s3cret@cache", "must start with"),
        ("redis://", "empty host"),
        ("redis://:s3cret@", "empty host"),
        ("redis://user:s3cret", "invalid port"),
        ("redis://:s3cret@cache:0", "invalid port"),
        ("redis://:s3cret@cache:65536", "invalid port"),
        ("redis://:s3cret@a b", "invalid"),
        ("redis://:s3cret@a,b", "several hosts"),
        ("redis://:s3cret/x@cache", "%2F"),
        ("redis://:s3cret#x@cache", "%23"),
        ("redis://:s3cret%ff@cache", "%25"),
        ("redis://cache?password=s3cret", "no ?options"),
        ("redis://cache/s3cret", "must be a number"),
        ("redis://cache/-1", "must be a number"),
    ] {
        assert_refused(url, reason);
    }
}

#[cfg(feature = "sentinel")]
#[test]
fn sentinels_have_a_service_and_their_own_credentials() {
    let url = "redis+sentinel://:data@a, b:7/main/2?sentinel_username=u&sentinel_password=p%26";
    assert_eq!(deployment(url), r#"Sentinel("main" at [a:26379, b:7])"#);
    let Location { deployment: super::Deployment::Sentinel(sentinels), login, .. } = parse(url)
    else {
        panic!("not Sentinel")
    };
    assert_eq!((login.password.as_deref(), login.database), (Some("data"), 2));
    assert_eq!(sentinels.login.username.as_deref(), Some("u"));
    assert_eq!((sentinels.login.password.as_deref(), sentinels.login.database), (Some("p&"), 0));

    assert_refused("redis+sentinel://:s3cret@a,b", "<service>");
    assert_refused("redis+sentinel://a/main?password=s3cret", "only options");
    assert_refused("redis+sentinel://a/main?sentinel_password=x@s3cret", "%40");
}

#[cfg(feature = "cluster")]
#[test]
fn a_cluster_has_seeds_and_one_database() {
    assert_eq!(deployment("rediss+cluster://a,[::1]:7/0"), "Cluster([a:6379, [::1]:7])");
    assert_refused("redis+cluster://a/1", "only database 0");
    assert_refused("redis+cluster://a,,b", "empty host");
}

fn random_text(random: &mut fastrand::Rng, pieces: &[&str], most: u8) -> String {
    (0..random.u8(..=most)).filter_map(|_| random.choice(pieces).copied()).collect()
}

#[test]
fn any_escaped_credentials_come_back_as_they_were() {
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = ["a", " ", "%", "%40", "@", ":", "/", "?", "#", ",", "+", "\n", "\0", "é", "🦀"];
    let escaped = |text| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let texts: Vec<_> = (0..4_000).map(|_| random_text(&mut random, &pieces, 6)).collect();
    for [username, password] in texts.as_chunks().0 {
        let port = random.u16(1..);
        let database = random.u32(..);
        let url =
            format!("redis://{}:{}@h:{port}/{database}", escaped(username), escaped(password));
        assert_eq!(deployment(&url), format!("Single(h:{port})"));
        let login = parse(&url).login;
        assert_eq!(login.database, database);
        let read = [login.username, login.password].map(Option::unwrap_or_default);
        assert_eq!(read, [username.clone(), password.clone()], "{url}");
    }
}

/// People forget to escape a password. Then no part of it may be taken for a host, or be quoted.
#[test]
fn an_unescaped_password_never_moves_the_host_or_shows() {
    let mut random = fastrand::Rng::with_seed(2);
    let pieces = ["s3cret", "s3cret", "@", ":", "/", "?", "#", ",", "%", "%ff", "=", "[", " ", "7"];
    let accepted = (0..20_000).filter(|_| {
        let url = format!("redis://:{}@cache", random_text(&mut random, &pieces, 6));
        let outcome = Location::parse(&url).map(|location| format!("{:?}", location.deployment));
        match &outcome {
            Ok(deployment) => assert_eq!(deployment, "Single(cache:6379)", "{url}"),
            Err(error) => assert!(!format!("{error} {error:?}").contains("s3cret"), "{url}"),
        }
        outcome.is_ok()
    });
    assert!((1..20_000).contains(&accepted.count()));
}

#[test]
fn no_text_makes_it_panic_or_is_quoted() {
    let mut random = fastrand::Rng::with_seed(3);
    let schemes = ["redis://", "REDISS://", "redis+cluster://", "redis+sentinel://", "é+://", ""];
    let pieces = [
        "s3cret",
        "@",
        ":",
        "/",
        "?",
        "#",
        ",",
        "%",
        "[",
        "]",
        "[::1]",
        "0",
        "7",
        " ",
        "\t",
        "é",
        "sentinel_password=",
        "&",
    ];
    let accepted = (0..20_000).filter(|_| {
        let url = random_text(&mut random, &schemes, 1) + &random_text(&mut random, &pieces, 8);
        let Err(error) = Location::parse(&url) else { return true };
        assert!(!format!("{error} {error:?}").contains("s3cret"), "{url}");
        false
    });
    assert!((1..20_000).contains(&accepted.count()));
}

/// The workspace turns every feature on, so this runs with `cargo test -p dispatch-cache-redis`.
#[cfg(not(any(feature = "cluster", feature = "sentinel", feature = "tls-no-provider")))]
#[tokio::test]
async fn a_url_names_the_feature_that_it_needs() {
    assert_refused("redis+cluster://:s3cret@a", "`cluster` feature");
    assert_refused("redis+sentinel://:s3cret@a/main", "`sentinel` feature");

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("rediss://{}", listener.local_addr().unwrap());
    let error = crate::RedisCache::connect(url).await.unwrap_err();
    assert!(error.to_string().contains("`tls` feature"), "{error}");
}
