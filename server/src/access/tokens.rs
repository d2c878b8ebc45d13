//! Making tokens, and telling whose a token is.
//!
//! A token ends in a *seal*: a hash of the rest of it and of the database's random id. One without
//! a true seal was never made here, and is refused with no statement. A seal proves nothing more.
//! The table decides, and its answer is believed for `max_staleness` from when it was asked.

use std::{collections::HashMap, ops::RangeInclusive, str::FromStr, time::Duration};

use dispatch_queries::{Error, ErrorKind, SqlStore, tables::Tables};
use parking_lot::Mutex;
use secrecy::SecretString;
use subtle::ConstantTimeEq;
use tokio::time::Instant;
use uuid::Uuid;

use super::{
    Caller,
    statements::tokens::{self, Stored},
};
use crate::{
    secret,
    secret::accepted::{Accepted, Digest, digest},
    wire::{
        access::{Role, Token},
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
            let name = format!("server:{}", position + 1);
            let caller = Caller { name, role: Role::Admin, expires_at: None, entry: None };
            return Ok(Verdict::Valid(caller));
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

    /// Returns the token and its secret, or `None` if the name is taken.
    pub(crate) async fn create(
        &self,
        TokenName(name): &TokenName,
        role: Role,
        lifetime: Option<Duration>,
        maker: &Caller,
    ) -> Result<Option<(Token, SecretString)>, Error> {
        // 244 bits from the system's generator, so a plain hash is safe to store.
        let start = format!("{PREFIX}{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple());
        let secret = format!("{start}{}", self.seal(&start));
        let mut transaction = self.tables.begin().await?;
        let hash = digest(&secret);
        let token =
            tokens::insert(&mut transaction, name, role, hash, &maker.name, lifetime).await?;
        transaction.commit().await?;
        Ok(token.map(|token| (token.into(), secret.into())))
    }

    /// Oldest first, each with its number.
    pub(crate) async fn list(
        &self,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<(i64, Token)>, Error> {
        let stored =
            tokens::after(&mut self.tables.read().await?, after.unwrap_or(0), limit).await?;
        Ok(stored.into_iter().map(|token| (token.seq, token.into())).collect())
    }

    /// Returns whether there was such a token. On this instance it ends at once.
    pub(crate) async fn revoke(&self, TokenName(name): &TokenName) -> Result<bool, Error> {
        let mut transaction = self.tables.begin().await?;
        let was_there = tokens::delete(&mut transaction, name).await?;
        transaction.commit().await?;
        // A question that is under way may bring an answer from before the commit.
        let _turn = self.asking.lock().await;
        self.answers.lock().clear();
        Ok(was_there)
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

impl Answer {
    fn verdict(&self) -> Verdict {
        match &self.token {
            None => Verdict::Wrong,
            Some(token) if token.time_left <= self.asked.elapsed() => Verdict::Expired,
            Some(Stored { name, role, expires_at, .. }) => Verdict::Valid(Caller {
                name: name.clone(),
                role: *role,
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
