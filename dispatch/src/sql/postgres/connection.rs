//! Statements and transactions on one PostgreSQL connection.

use std::{sync::Arc, time::Duration};

use futures_util::{TryStreamExt, stream::BoxStream};
use sqlx::{
    AssertSqlSafe, Either, Executor, PgConnection, Postgres, Row as _,
    pool::PoolConnection,
    postgres::{PgArguments, PgQueryResult, PgRow},
    query::Query,
};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    pool::{Place, keep_until_noticed},
    primary::{Primary, standby},
    settings::{self, Route, Scope},
};
use crate::{
    Error, ErrorKind, async_trait,
    error::Explained,
    sql::{
        driver::{Context, DriverConnection, EachRow, Purpose},
        statement::{Argument, List, Row, Statement},
    },
    task::{READ_LIMIT, within},
};

/// A connection that says nothing for this long during a statement is taken for dead. Large work
/// is cut into statements that need far less.
const LONGEST_SILENCE: Duration = Duration::from_secs(8);

/// Row locks order our writes. A stricter level, were it the default, would fail them instead.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

const READ_ONLY: &str = "25006";
const LOCK_NOT_AVAILABLE: &str = "55P03";

pub(super) enum Held {
    Own(Place),
    Application(PoolConnection<Postgres>, OwnedSemaphorePermit),
}

pub(super) struct PostgresConnection {
    /// Taken only by `drop`.
    held: Option<Held>,
    route: Route,
    /// Whether the session lacks our settings, and so each transaction must bring them.
    is_shared: bool,
    purpose: Purpose,
    primary: Arc<Primary>,
    context: Context,
    in_transaction: bool,
    state: State,
}

enum State {
    Ready,
    AwaitingReply,
    Failed,
}

/// What is sent to the server.
enum Message {
    /// Statements without arguments, in one round trip.
    Script {
        text: String,
        statements: u64,
    },
    Prepared {
        text: String,
        arguments: Vec<Argument>,
    },
}

impl PostgresConnection {
    pub(super) fn new(
        held: Held,
        purpose: Purpose,
        primary: Arc<Primary>,
        context: Context,
    ) -> Self {
        let (route, is_shared) = match &held {
            Held::Own(place) => (place.route(), place.route().is_pooled),
            Held::Application(..) => (primary.route(), true),
        };
        let (held, state) = (Some(held), State::Ready);
        Self { held, route, is_shared, purpose, primary, context, in_transaction: false, state }
    }

    async fn send(&mut self, message: Message, each_row: EachRow<'_>) -> Result<u64, Error> {
        self.state = State::AwaitingReply;
        let connection: &mut PgConnection = match self.held.as_mut().expect("not yet dropped") {
            Held::Own(place) => place.connection(),
            Held::Application(connection, _) => connection,
        };
        let replies = match message {
            Message::Script { text, statements } => {
                self.context.count(statements);
                connection.fetch_many(AssertSqlSafe(text))
            }
            Message::Prepared { text, arguments } => {
                self.context.count(1);
                let query = sqlx::query(AssertSqlSafe(text)).persistent(!self.route.is_pooled);
                connection.fetch_many(arguments.into_iter().fold(query, bind))
            }
        };
        let result = receive(replies, each_row).await;
        match &result {
            Ok(_) => self.state = State::Ready,
            Err(error) if error.kind() == ErrorKind::Timeout => self.primary.retire_connections(),
            Err(error) => {
                self.state = State::Failed;
                // A primary that refuses writes may have been replaced.
                if has_sqlstate(error, READ_ONLY) {
                    self.primary.retire_connections();
                }
            }
        }
        result
    }
}

#[async_trait]
impl DriverConnection for PostgresConnection {
    async fn begin(&mut self) -> Result<(), Error> {
        self.in_transaction = true;
        let script = if self.is_shared {
            let settings = settings::apply(self.route, self.purpose, Scope::Transaction);
            Message::Script { text: format!("{BEGIN}; {settings}"), statements: 2 }
        } else {
            Message::Script { text: BEGIN.to_owned(), statements: 1 }
        };
        self.send(script, &mut refuse_a_standby).await.map(drop)
    }

    async fn commit(&mut self) -> Result<(), Error> {
        let commit = Message::Script { text: "COMMIT".to_owned(), statements: 1 };
        self.send(commit, &mut |_| Ok(())).await?;
        self.in_transaction = false;
        Ok(())
    }

    async fn run(&mut self, statement: Statement, each_row: EachRow<'_>) -> Result<u64, Error> {
        let (text, arguments) =
            (self.context.with_prefix(statement.sql.postgres), statement.arguments);
        if self.in_transaction || !self.is_shared {
            return self.send(Message::Prepared { text, arguments }, each_row).await;
        }
        // Preparing is a round trip of its own, after which a pooler may switch sessions.
        if let Some(columns) = statement.idle_read_columns {
            let (prefix, read) =
                (&self.context.prefix, with_arguments_written_in(&text, &arguments));
            let text =
                format!("SELECT * FROM {prefix}read($read${read}$read$) AS reply({columns})");
            match self.send(Message::Script { text, statements: 1 }, each_row).await {
                // A transaction can wait for the lock, and still end when its caller gives up.
                Err(error) if has_sqlstate(&error, LOCK_NOT_AVAILABLE) => {}
                result => return result,
            }
        }
        self.begin().await?;
        let changed = self.send(Message::Prepared { text, arguments }, each_row).await?;
        self.commit().await.map(|()| changed)
    }
}

impl Drop for PostgresConnection {
    fn drop(&mut self) {
        if matches!(self.state, State::Ready) && !self.in_transaction {
            return;
        }
        match (self.held.take(), &self.state) {
            (Some(Held::Own(place)), State::AwaitingReply) => place.abandon(),
            (Some(Held::Own(place)), _) => place.discard(),
            (Some(Held::Application(connection, place)), state) => {
                drop(connection.detach());
                if matches!(state, State::AwaitingReply) {
                    keep_until_noticed(place);
                }
            }
            (None, _) => {}
        }
    }
}

async fn receive(
    mut replies: BoxStream<'_, sqlx::Result<Either<PgQueryResult, PgRow>>>,
    each_row: EachRow<'_>,
) -> Result<u64, Error> {
    let limit = READ_LIMIT.try_get().unwrap_or_default().max(LONGEST_SILENCE);
    let mut changed = 0;
    loop {
        match within(limit, async { replies.try_next().await.map_err(failure) }).await? {
            Some(Either::Left(done)) => changed += done.rows_affected(),
            Some(Either::Right(row)) => each_row(&row)?,
            None => return Ok(changed),
        }
    }
}

fn refuse_a_standby(settings: &dyn Row) -> Result<(), Error> {
    if settings.get("standby")? { Err(standby()) } else { Ok(()) }
}

fn failure(error: sqlx::Error) -> Error {
    const LOST_PREPARED_STATEMENT: [&str; 2] = ["26000", "42P05"];
    if sqlstate(&error).is_some_and(|code| LOST_PREPARED_STATEMENT.contains(&code.as_str())) {
        let hint = "if a pooler in transaction mode is in the way, turn transaction pooling on";
        return Error::database(Explained::new(hint, error));
    }
    Error::database(error)
}

fn has_sqlstate(error: &Error, expected: &str) -> bool {
    error.cause().downcast_ref().and_then(sqlstate).is_some_and(|code| code == expected)
}

fn sqlstate(error: &sqlx::Error) -> Option<String> {
    Some(error.as_database_error()?.code()?.into_owned())
}

type PgQuery = Query<'static, Postgres, PgArguments>;

fn bind(query: PgQuery, argument: Argument) -> PgQuery {
    let bind_list = |query: PgQuery, list| match list {
        List::Ints(ints) => query.bind(ints),
        List::Texts(texts) => query.bind(texts),
        List::Blobs(blobs) => query.bind(blobs),
    };
    match argument {
        Argument::Int(int) => query.bind(int),
        Argument::Text(text) => query.bind(text),
        #[cfg(feature = "_extension")]
        Argument::Blob(blob) => query.bind(blob),
        Argument::List(list) => bind_list(query, list),
        Argument::Rows(columns) => columns.into_iter().fold(query, bind_list),
    }
}

/// Text goes in only as hexadecimal escapes. Any other argument stays unbound, which is an error.
fn with_arguments_written_in(text: &str, arguments: &[Argument]) -> String {
    arguments.iter().enumerate().rev().fold(text.to_owned(), |text, (index, argument)| {
        let literal = match argument {
            Argument::Int(int) => format!("'{int}'::bigint"),
            Argument::List(List::Ints(ints)) => {
                let ints: Vec<_> = ints.iter().map(i64::to_string).collect();
                format!("'{{{}}}'::bigint[]", ints.join(","))
            }
            Argument::List(List::Texts(texts)) => {
                let escapes = |text: &String| text.bytes().map(|b| format!("\\x{b:02x}")).collect();
                let texts =
                    texts.iter().map(escapes).map(|escapes: String| format!("E'{escapes}'"));
                format!("ARRAY[{}]::text[]", texts.collect::<Vec<_>>().join(","))
            }
            _ => return text,
        };
        text.replace(&format!("${}", index + 1), &literal)
    })
}

impl Row for PgRow {
    fn int(&self, column: &str) -> sqlx::Result<Option<i64>> {
        self.try_get(column)
    }

    fn text(&self, column: &str) -> sqlx::Result<Option<String>> {
        self.try_get(column)
    }

    fn blob(&self, column: &str) -> sqlx::Result<Option<Vec<u8>>> {
        self.try_get(column)
    }
}
