//! Making tokens, and telling whose a token is.
//!
//! A token ends in a *seal*: a hash of the rest of it and of the database's random id. One without
//! a true seal was never made here, and is refused with no statement. A seal proves nothing more.
//! The table decides, and its answer is believed for `max_staleness` from when it was asked.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
    str::FromStr,
    time::Duration,
};

use dispatch_queries::{
    Error, ErrorKind, Scope, SqlStore,
    tables::{Connection, Tables},
};
use parking_lot::Mutex;
use secrecy::SecretString;
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Caller, TokenId,
    statements::tokens::{self, Stored},
};
use crate::{
    secret,
    secret::accepted::{Accepted, Digest, digest},
    wire::{
        access::{Role, Token, tag_list},
        timestamp,
    },
};

/// Lets people, and scanners for leaked secrets, know a token when they see one.
const PREFIX: &str = "qd_";
const SEAL_DIGITS: usize = 16;
const LENGTH: usize = PREFIX.len() + 64 + SEAL_DIGITS;

pub(crate) struct Tokens {
    /// Those of the server's flags and files, which need no database.
    own: Accepted,
    tables: Tables,
    deployment_id: String,
    max_staleness: Duration,
    answers: Mutex<HashMap<Digest, Answer>>,
    /// Held while the table is asked, so that a token's concurrent requests share one statement.
    asking: tokio::sync::Mutex<()>,
}

/// What the table said of a token.
struct Answer {
    asked: Instant,
    token: Option<Stored>,
}

pub(crate) enum Verdict {
    Valid(Caller),
    Expired,
    /// It never was a token, or has been revoked.
    Wrong,
}

/// A token to make.
pub(crate) struct NewToken {
    pub(crate) name: TokenName,
    pub(crate) role: Role,
    pub(crate) scope: Scope,
    pub(crate) lifetime: Option<Duration>,
}

pub(crate) enum Made {
    Token(Token, SecretString),
    NameTaken,
    /// Its maker was revoked a moment ago.
    MakerRevoked,
}

impl Tokens {
    pub(super) fn new(store: &SqlStore, own: Accepted, max_staleness: Duration) -> Self {
        Self {
            own,
            tables: Tables::of(store),
            deployment_id: store.deployment_id().to_owned(),
            max_staleness,
            answers: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) async fn judge(&self, offered: &str) -> Result<Verdict, Error> {
        if let Some(position) = self.own.position(offered) {
            // Not by its hash, against which whoever sees the name could try guesses.
            let number = position as i64 + 1;
            let caller = Caller::server(format!("server:{number}"));
            return Ok(Verdict::Valid(Caller { id: TokenId(-number), ..caller }));
        }
        let Some(token) = secret::meant_by(offered).filter(|token| self.is_sealed(token)) else {
            return Ok(Verdict::Wrong);
        };
        let hash = digest(token);
        let arrived = Instant::now();
        if let Some(verdict) = self.remembered(&hash, arrived) {
            return Ok(verdict);
        }
        let _turn = self.asking.lock().await;
        if let Some(verdict) = self.remembered(&hash, arrived) {
            return Ok(verdict);
        }
        let asked = Instant::now();
        let found = tokens::find(&mut self.tables.read().await?, hash).await?;
        let answer = Answer { asked, token: found };
        let verdict = answer.verdict();
        let mut answers = self.answers.lock();
        answers.retain(|_, answer| answer.asked.elapsed() < self.max_staleness);
        answers.insert(hash, answer);
        Ok(verdict)
    }

    /// Whether this is one of the server's own tokens, or was ever made here.
    pub(crate) fn is_token(&self, text: &str) -> bool {
        self.is_sealed(text) || self.own.includes(text)
    }

    /// The text with no token in it. People paste one where its name belongs.
    pub(crate) fn hide_in(&self, text: &str) -> String {
        const HIDDEN: &str = "(a token)";
        /// A shorter word is more likely to be a token by chance, and hiding it would garble SQL.
        const LENGTHS: RangeInclusive<usize> = 16..=1_024;
        // A text of several lines is not a token, though one of its lines may be.
        let is_token = |word: &str| {
            LENGTHS.contains(&word.len())
                && !word.contains(['\n', '\r', '\u{feff}'])
                && self.is_token(word)
        };
        if text.len() < *LENGTHS.start() {
            return text.to_owned();
        }
        if is_token(text) {
            return HIDDEN.to_owned();
        }
        let is_gap = |it: char| !it.is_ascii_alphanumeric() && !"_-".contains(it);
        let mut safe = String::with_capacity(text.len());
        for part in text.split_inclusive(is_gap) {
            let word = part.trim_end_matches(is_gap);
            safe.extend([if is_token(word) { HIDDEN } else { word }, &part[word.len()..]]);
        }
        safe
    }

    /// The token expires no later than its maker.
    pub(crate) async fn create(&self, token: &NewToken, maker: &Caller) -> Result<Made, Error> {
        // 244 bits from the system's generator, so a plain hash is safe to store.
        let start = format!("{PREFIX}{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let secret = format!("{start}{}", self.seal(&start));
        let mut transaction = self.tables.begin().await?;
        let mut makers = vec![maker.name.clone()];
        // An instance goes on believing in a revoked token for a while, which must leave no heir.
        if !maker.id.is_servers_own() {
            let Some(stored) = tokens::hold(&mut transaction, maker.id).await? else {
                return transaction.commit().await.map(|()| Made::MakerRevoked);
            };
            makers.extend(stored.makers.into_iter().filter(|name| *name != maker.name));
        }
        let made = tokens::insert(&mut transaction, token, digest(&secret), maker, &makers).await?;
        transaction.commit().await?;
        Ok(made.map_or(Made::NameTaken, |token| Made::Token(token.into(), secret.into())))
    }

    /// Those that reach no further than `scope`. Oldest first, each with its number.
    pub(crate) async fn list(
        &self,
        scope: &Scope,
        made_by: Option<&str>,
    ) -> Result<Vec<(i64, Token)>, Error> {
        let mut stored = within(&mut self.tables.read().await?, scope).await?;
        if let Some(name) = made_by {
            stored = descendants(stored, name);
        }
        Ok(stored.into_iter().map(|token| (token.seq, token.into())).collect())
    }

    /// The tags of the working tokens that reach further than `scope`.
    pub(crate) async fn tags_of_others(&self, scope: &Scope) -> Result<HashSet<String>, Error> {
        let mut tags = HashSet::new();
        for token in tokens::all(&mut self.tables.read().await?).await? {
            if !scope.includes(&token.scope) && !token.time_left.is_zero() {
                tags.extend(token.scope.tag_list().into_iter().flatten().cloned());
            }
        }
        Ok(tags)
    }

    /// Ends a token within `scope`, and with `cascade` all that come from it. Returns the names of those that
    /// there were. On this instance they end at once.
    pub(crate) async fn revoke(
        &self,
        scope: &Scope,
        name: &TokenName,
        cascade: bool,
    ) -> Result<Vec<String>, Error> {
        let revoked = loop {
            match self.delete(scope, name.as_str(), cascade).await {
                Err(error) if self.tables.spend_step_of_reserve(&error) => {}
                revoked => break revoked,
            }
        };
        // A question that is under way may bring an answer from before the commit.
        let _turn = self.asking.lock().await;
        self.answers.lock().clear();
        revoked
    }

    async fn delete(&self, scope: &Scope, name: &str, cascade: bool) -> Result<Vec<String>, Error> {
        let mut transaction = self.tables.begin_clearing().await?;
        let mut named = within(&mut transaction, scope).await?;
        named.retain(|token| token.name == name);
        let born = named.first().map_or(0, |token| token.seq);
        let mut doomed = named;
        let mut revoked = Vec::new();
        // A delete waits for any token that the row's own is making, which the next round finds.
        loop {
            tokens::delete(&mut transaction, &doomed).await?;
            revoked.extend(doomed.into_iter().map(|token| token.name));
            if !cascade {
                break;
            }
            let mut left = within(&mut transaction, scope).await?;
            left.retain(|token| token.seq > born);
            doomed = descendants(left, name);
            if doomed.is_empty() {
                break;
            }
        }
        transaction.commit().await.map(|()| revoked)
    }

    fn remembered(&self, hash: &Digest, arrived: Instant) -> Option<Verdict> {
        let answers = self.answers.lock();
        let answer = answers.get(hash)?;
        (arrived < answer.asked + self.max_staleness).then(|| answer.verdict())
    }

    fn seal(&self, start: &str) -> String {
        let hash = digest(&format!("{start} {}", self.deployment_id));
        hex::encode(&hash[..SEAL_DIGITS / 2])
    }

    fn is_sealed(&self, token: &str) -> bool {
        token.split_at_checked(LENGTH - SEAL_DIGITS).is_some_and(|(start, seal)| {
            start.starts_with(PREFIX) && self.seal(start).as_bytes().ct_eq(seal.as_bytes()).into()
        })
    }
}

/// Oldest first.
async fn within(db: &mut Connection<'_>, scope: &Scope) -> Result<Vec<Stored>, Error> {
    let mut tokens = tokens::all(db).await?;
    tokens.retain(|token| scope.includes(&token.scope));
    Ok(tokens)
}

/// Those of the tokens, which come oldest first, that the one with this name made, directly or
/// through others. If the name is free, that is any token that has had it.
fn descendants(mut tokens: Vec<Stored>, name: &str) -> Vec<Stored> {
    let born = tokens.iter().find(|token| token.name == name).map_or(0, |token| token.seq);
    // A token from before `makers` was kept names only the one that made it.
    let mut family = HashSet::from([name.to_owned()]);
    tokens.retain(|token| {
        let is_kin = token.seq > born && token.makers.iter().any(|maker| family.contains(maker));
        if is_kin {
            family.insert(token.name.clone());
        }
        is_kin
    });
    tokens
}

impl Answer {
    fn verdict(&self) -> Verdict {
        match &self.token {
            None => Verdict::Wrong,
            Some(token) if token.time_left <= self.asked.elapsed() => Verdict::Expired,
            Some(Stored { seq, name, role, scope, expires_at, .. }) => Verdict::Valid(Caller {
                id: TokenId(*seq),
                name: name.clone(),
                role: *role,
                scope: scope.clone(),
                expires_at: *expires_at,
                entry: None,
            }),
        }
    }
}

impl From<Stored> for Token {
    fn from(token: Stored) -> Self {
        Self {
            name: token.name,
            role: token.role,
            tag_list: tag_list(&token.scope),
            created_by: token.created_by,
            created_at: timestamp(token.created_at),
            expires_at: token.expires_at.map(timestamp),
            expired: token.time_left.is_zero(),
        }
    }
}

/// A name that cannot be mistaken for another, nor for that of one of the server's own tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TokenName(String);

impl TokenName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for TokenName {
    type Err = Error;

    /// The error never quotes the text, which may be a token.
    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_ascii_lowercase();
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "._@+-".contains(it);
        let fault = if name.starts_with("server:") {
            "server:N names a token from the server's flags or files, which are changed only there"
        } else if name.len() <= 64
            && name.starts_with(|first: char| first.is_ascii_alphanumeric())
            && name.chars().all(is_allowed)
        {
            return Ok(Self(name));
        } else {
            "a token's name is up to 64 of a-z, 0-9 and . _ @ + -, and starts with a letter or digit"
        };
        Err(Error::new(ErrorKind::InvalidInput, fault))
    }
}
