//! Statements and transactions on one PostgreSQL connection.

use std::{pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{
    TryStreamExt,
    future::{self, select},
    stream::BoxStream,
};
use sqlx::{
    Arguments, AssertSqlSafe, Either, Executor, PgConnection, Postgres, Row as _,
    error::BoxDynError,
    pool::PoolConnection,
    postgres::{PgArguments, PgQueryResult, PgRow},
};
use tokio::sync::OwnedSemaphorePermit;

use super::{
    inline,
    pool::{Place, keep_until_noticed},
    primary::{Primary, standby},
    settings::{self, Route, Scope},
    stalls::Stalls,
    within,
};
use crate::{
    Connection, Context, EachRow, Error, ErrorKind, Explained, List, Purpose, Row, Statement, Value,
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
    /// How long the server may say nothing during a statement.
    longest_silence: Duration,
    primary: Arc<Primary>,
    stalls: Arc<Stalls>,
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
        arguments: Vec<Value>,
    },
}

impl PostgresConnection {
    pub(super) fn new(
        held: Held,
        purpose: Purpose,
        patience: Duration,
        primary: Arc<Primary>,
        stalls: Arc<Stalls>,
        context: Context,
    ) -> Self {
        let route = match &held {
            Held::Own(place) => place.route(),
            Held::Application(..) => primary.route(),
        };
        let is_shared = route.is_pooled || matches!(held, Held::Application(..));
        Self {
            held: Some(held),
            route,
            is_shared,
            purpose,
            longest_silence: patience.max(LONGEST_SILENCE),
            primary,
            stalls,
            context,
            in_transaction: false,
            state: State::Ready,
        }
    }

    /// A read as one call of the function that brings our settings. It has no parameters, because
    /// preparing is a round trip of its own, after which a pooler may switch sessions.
    fn through_function(&self, text: &str, arguments: &[Value], columns: &str) -> Message {
        let prefix = self.context.prefix();
        let read = inline::arguments(text, arguments);
        let text = format!("SELECT * FROM {prefix}read($read${read}$read$) AS reply({columns})");
        Message::Script { text, statements: 1 }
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
                let arguments = bind(arguments).map_err(Error::database)?;
                let query = sqlx::query_with(AssertSqlSafe(self.stalls.signed(&text)), arguments);
                connection.fetch_many(query.persistent(!self.route.is_pooled))
            }
        };
        let reply = pin!(receive(replies, self.longest_silence, each_row));
        let result = match self.purpose {
            Purpose::Write | Purpose::Clear | Purpose::Erase => {
                let future::Either::Left((result, _)) =
                    select(reply, pin!(self.stalls.watch())).await;
                result
            }
            Purpose::Read | Purpose::CheckIn | Purpose::Repair => reply.await,
        };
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
impl Connection for PostgresConnection {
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
        let Statement { text, arguments, idle_read_columns } = statement;
        if self.in_transaction || !self.is_shared {
            return self.send(Message::Prepared { text, arguments }, each_row).await;
        }
        if let Some(columns) = idle_read_columns {
            let read = self.through_function(&text, &arguments, columns);
            match self.send(read, each_row).await {
                // A transaction can wait for the lock, and still end when its caller gives up.
                Err(error) if has_sqlstate(&error, LOCK_NOT_AVAILABLE) => {}
                result => return result,
            }
        }
        self.begin().await?;
        let changed = self.send(Message::Prepared { text, arguments }, each_row).await?;
        self.commit().await?;
        Ok(changed)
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
    longest_silence: Duration,
    each_row: EachRow<'_>,
) -> Result<u64, Error> {
    let mut changed = 0;
    loop {
        let reply = async { replies.try_next().await.map_err(failure) };
        match within(longest_silence, reply).await? {
            Some(Either::Left(done)) => changed += done.rows_affected(),
            Some(Either::Right(row)) => each_row(&row)?,
            None => return Ok(changed),
        }
    }
}

fn refuse_a_standby(settings: &dyn Row) -> Result<(), Error> {
    match settings.int("standby").map_err(Error::database)? {
        Some(0) => Ok(()),
        _ => Err(standby()),
    }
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

fn bind(values: Vec<Value>) -> Result<PgArguments, BoxDynError> {
    let mut arguments = PgArguments::default();
    for value in values {
        match value {
            Value::Int(int) => arguments.add(int)?,
            Value::Text(text) => arguments.add(text)?,
            Value::Blob(blob) => arguments.add(blob)?,
            Value::List(list) => bind_list(&mut arguments, list)?,
            Value::Rows(columns) => {
                for column in columns {
                    bind_list(&mut arguments, column)?;
                }
            }
        }
    }
    Ok(arguments)
}

fn bind_list(arguments: &mut PgArguments, list: List) -> Result<(), BoxDynError> {
    match list {
        List::Ints(ints) => arguments.add(ints),
        List::Texts(texts) => arguments.add(texts),
        List::Blobs(blobs) => arguments.add(blobs),
    }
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
