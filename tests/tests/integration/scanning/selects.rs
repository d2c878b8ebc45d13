//! A `SELECT` as people type it either works, or is refused at start-up by name.

use dispatch_cache_null::NullCache;
use dispatch_queries::{Error, ErrorKind, Queries, ScanStore};
use dispatch_tests::{Application, in_each_application};
use sqlx::{ColumnIndex, Decode, FromRow, Row, Type, types::Uuid};

use super::{PENDING, Rig, create_jobs};

in_each_application!(
    it_works_as_it_is_typed,
    a_slip_in_the_select_is_named,
    a_type_that_does_not_fit_is_named_before_there_is_a_row,
    a_row_that_does_not_decode_fails_only_its_own_node,
);

/// What `#[derive(FromRow)]` expands to.
#[derive(Debug, PartialEq)]
struct Job {
    id: i64,
    command: String,
}

impl<'r, R: Row> FromRow<'r, R> for Job
where
    &'r str: ColumnIndex<R>,
    i64: Decode<'r, R::Database> + Type<R::Database>,
    String: Decode<'r, R::Database> + Type<R::Database>,
{
    fn from_row(row: &'r R) -> sqlx::Result<Self> {
        Ok(Self { id: row.try_get("id")?, command: row.try_get("command")? })
    }
}

async fn it_works_as_it_is_typed(application: Application) {
    application.execute("CREATE TABLE jobs (id BIGINT, node INTEGER, urgency INTEGER)").await;
    let quoted = application.pick("[The \"Node\"]", "\"The \"\"Node\"\"\"", "`The \"Node\"`");
    let renamed = format!("SELECT id, node AS {quoted} FROM jobs ORDER BY id");
    for (select, column, owed) in [
        ("select id, node from jobs order by id;\r\n", "node", &[1, 2, 3][..]),
        (
            "-- due\nSELECT id, node FROM jobs ORDER BY id DESC -- newest first",
            " NODE ",
            &[3, 2, 1],
        ),
        ("(SELECT * FROM jobs ORDER BY 1); /* all; no LIMIT */", "\"node\"", &[1, 2, 3]),
        ("SELECT j.id, j.node FROM jobs j ORDER BY j.urgency DESC, -j.id", "j.node", &[1, 3, 2]),
        (
            "WITH due AS (SELECT * FROM jobs WHERE id > 1) SELECT * FROM due ORDER BY id",
            "node",
            &[2, 3],
        ),
        (
            "SELECT id, node FROM jobs WHERE id = 1 UNION ALL SELECT id, node FROM jobs WHERE id = 3 ORDER BY id DESC",
            "node",
            &[3, 1],
        ),
        (
            "SELECT max(id) AS id, node FROM jobs WHERE '?;' <> 'LIMIT $1' GROUP BY node",
            "node",
            &[3],
        ),
        (
            "SELECT id, node FROM jobs j WHERE id = (SELECT id FROM jobs WHERE node = j.node ORDER BY id LIMIT 1)",
            "node",
            &[1],
        ),
        ("SELECT id, node, 1 FROM jobs ORDER BY id", "node", &[1, 2, 3]),
        ("SELECT id, node, urgency + 1 FROM jobs ORDER BY id", "node", &[1, 2, 3]),
        (
            "SELECT id, node FROM jobs j ORDER BY (SELECT count(*) FROM jobs k WHERE k.id > j.id)",
            "node",
            &[3, 2, 1],
        ),
        (&renamed, "The \"Node\"", &[1, 2, 3]),
    ] {
        application.execute("DELETE FROM jobs").await;
        let store = application.store(select, column).await;
        let store = store.unwrap_or_else(|error| panic!("{select}: {error}"));
        let rig = Rig::<i32>::on(&Default::default(), store).await;
        assert_eq!(rig.jobs(7).await, [0; 0]);
        application
            .execute("INSERT INTO jobs VALUES (2, 7, 0), (3, 7, 0), (1, 7, 9), (9, 8, 5)")
            .await;
        rig.scan().await;
        assert_eq!(rig.jobs_of_each(&[7, 8]).await[0], owed, "{select}");
    }
}

#[track_caller]
pub(super) fn refused<T>(result: Result<T, Error>, cause: &str) -> Error {
    let error = result.err().unwrap_or_else(|| panic!("not refused for: {cause}"));
    assert!(error.to_string().to_lowercase().contains(&cause.to_lowercase()), "{cause}: {error}");
    assert_eq!((error.kind(), error.is_transient()), (ErrorKind::InvalidQuery, false), "{error}");
    error
}

async fn a_slip_in_the_select_is_named(application: Application) {
    create_jobs(&application, "INTEGER").await;
    application.execute("INSERT INTO jobs VALUES (1, 7)").await;
    let open = async |select: &str| application.store::<i32, (i64,)>(select, "node").await;
    let parameter = application.pick(":node", "$1", "?");
    for (select, cause) in [
        (" -- nothing\n;", "is empty"),
        ("SELECT id FROM jobs", r#"node column "node", only ["id"]"#),
        ("SELECT id, node FROM jobs LIMIT 100", "has LIMIT"),
        ("(SELECT id, node FROM jobs FETCH FIRST 1 ROWS ONLY)", "has FETCH FIRST"),
        ("SELECT id, node FROM jobs FOR UPDATE SKIP LOCKED", "has FOR UPDATE"),
        (&format!("SELECT id, node FROM jobs WHERE node = {parameter}"), "has the parameter"),
        ("SELECT * FROM jobs a JOIN jobs b ON a.id = b.id", r#"two columns named "id""#),
        ("SELECT id, node FROM jobs; DELETE FROM jobs", "a second statement"),
        ("DELETE FROM jobs RETURNING id, node", "begins with DELETE"),
        ("WITH gone AS (DELETE FROM jobs RETURNING *) SELECT * FROM gone", "invalid query"),
        ("SELECT id, node FROM jobs WHERE 'open", "invalid query"),
    ] {
        refused(open(select).await, cause);
    }
    for (select, cause) in [("SELECT * FROM jbos", "jbos"), ("SELECT di, node FROM jobs", "di")] {
        assert!(refused(open(select).await, cause).cause().is::<sqlx::Error>());
    }
    assert_eq!(Rig::<i32>::start(&application, PENDING).await.jobs(7).await, [1]);
}

async fn a_type_that_does_not_fit_is_named_before_there_is_a_row(application: Application) {
    let table = "CREATE TABLE jobs (id BIGINT, command TEXT, node INTEGER, weight FLOAT)";
    application.execute(table).await;
    let all = "SELECT * FROM jobs";
    refused(application.store::<i64, Job>(all, "command").await, "\"command\" is of type text");
    refused(application.store::<i64, Job>(all, "weight").await, "node ids are integers");
    refused(application.store::<Uuid, Job>(all, "node").await, "node ids are UUIDs");
    refused(application.store::<String, Job>(all, "node").await, "node ids are strings");

    refused(application.store::<i64, (String,)>(all, "node").await, "mismatched types");
    refused(application.store::<i64, Job>(PENDING, "node").await, "command");
    let short = "SELECT id FROM jobs";
    refused(application.store::<i64, (i64, Option<String>)>(short, "id").await, "out of bounds");
}

async fn a_row_that_does_not_decode_fails_only_its_own_node(application: Application) {
    application.execute("CREATE TABLE jobs (node INTEGER, command TEXT, id BIGINT)").await;
    let unfit = application.pick("x'00'", "NULL", "NULL");
    application
        .execute(&format!("INSERT INTO jobs VALUES (7, 'reboot', 1), (8, {unfit}, 2)"))
        .await;
    let store = application.store::<i32, Job>("SELECT * FROM jobs", "node").await.unwrap();
    let queries = Queries::without_repair(NullCache, store);
    let (fit, unfit) = tokio::join!(queries.node_queries(7), queries.node_queries(8));
    assert_eq!(fit.unwrap(), [Job { id: 1, command: "reboot".into() }]);
    assert!(matches!(
        unfit.unwrap_err().cause().downcast_ref(),
        Some(sqlx::Error::ColumnDecode { .. })
    ));
}

#[tokio::test]
async fn a_sqlite_collation_of_the_applications_own_is_refused() {
    let options = "sqlite::memory:".parse::<sqlx::sqlite::SqliteConnectOptions>().unwrap();
    let options = options.collation("any_case", |a, b| a.to_lowercase().cmp(&b.to_lowercase()));
    let pool = sqlx::SqlitePool::connect_with(options).await.unwrap();
    let table = "CREATE TABLE jobs (id BIGINT, node TEXT COLLATE any_case)";
    sqlx::query(table).execute(&pool).await.unwrap();
    refused(ScanStore::<String, (i64,)>::new(&pool, PENDING, "node").await, "a collation other");
}
