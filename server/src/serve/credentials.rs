//! The enrol secrets and API tokens, and where they come from.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use secrecy::{ExposeSecret, SecretString};
use uuid::Uuid;

use super::args::{Args, Routes};
use crate::{
    data_dir::serving::{self, Record, Serving},
    files::{self, Readers},
    secret::{
        self, Located,
        accepted::{self, Accepted, Entry},
    },
};

/// A secret of fewer characters gets a warning.
const HARD_TO_GUESS: usize = 16;
const SHARED: &str = "an API token is also an enrol secret, which every agent holds";

/// Each kind is present if the role has routes that it opens.
#[derive(Clone)]
pub(super) struct Credentials {
    pub(super) enroll_secrets: Option<Accepted>,
    pub(super) api_tokens: Option<Accepted>,
    /// Whether this run generated either.
    pub(super) generated: bool,
    enroll_source: Source,
    api_source: Source,
}

/// Where the secrets of one kind come from.
#[derive(Clone)]
struct Source {
    flag: &'static str,
    values: Vec<SecretString>,
    files: Vec<PathBuf>,
}

impl Credentials {
    pub(super) fn load(args: &Args) -> Result<Self> {
        let role = args.role;
        let folder = &args.data_dir;
        let source = |flag, values: &[SecretString], files: &[PathBuf]| Source {
            flag,
            values: values.to_vec(),
            files: files.to_vec(),
        };
        let mut enroll_source =
            source("--enroll-secret", &args.enroll_secret, &args.enroll_secret_file);
        let mut api_source = source("--api-token", &args.api_token, &args.api_token_file);

        let mut generated = false;
        let mut load = |source: &mut Source, default: PathBuf| {
            if source.values.is_empty() && source.files.is_empty() {
                // Each instance would make its own, and refuse the clients of the others.
                let flag = source.flag;
                ensure!(role == Routes::All, "--role {role} needs {flag} or {flag}-file");
                generated |= files::create(&default, Readers::Owner, random_line().as_bytes())?;
                source.files.push(default);
            }
            source.read()
        };
        let mut secrets = None;
        if role.has_agents() {
            secrets = Some(load(&mut enroll_source, folder.enroll_secret())?);
        }
        let mut tokens = None;
        if role.has_api() {
            tokens = Some(load(&mut api_source, folder.api_token())?);
        }
        ensure!(!overlap(&secrets, &tokens), SHARED);
        let enroll_secrets = secrets.map(Accepted::new);
        let api_tokens = tokens.map(Accepted::new);
        Ok(Self { enroll_secrets, api_tokens, generated, enroll_source, api_source })
    }

    /// Tells `agent-files` which enrol secrets work.
    pub(super) fn describe(&self, serving: &mut Serving) {
        let Some(secrets) = &self.enroll_secrets else { return };
        serving.enroll_secret_digests = secrets.entries().iter().map(|it| it.digest).collect();
        serving.enroll_secret_file =
            self.enroll_source.files.first().map(|it| serving::located(it));
    }

    /// Reads the files again. A bad file of one kind does not hold up the other, in which a secret
    /// may have been revoked.
    pub(super) fn reload(&self, record: &Record) {
        let kinds = [
            ("enrol secrets", &self.enroll_secrets, &self.enroll_source),
            ("API tokens", &self.api_tokens, &self.api_source),
        ];
        let [secrets, tokens] = kinds.map(|(kind, accepted, source)| {
            let accepted = accepted.as_ref()?;
            Some(source.read().unwrap_or_else(|error| {
                tracing::error!(error = format!("{error:#}"), "keeping the old {kind}");
                accepted.entries()
            }))
        });
        if overlap(&secrets, &tokens) {
            tracing::error!(error = SHARED, "keeping the old enrol secrets and API tokens");
            return;
        }
        let [enroll_secrets, api_tokens] = [&secrets, &tokens].map(|it| it.as_ref().map(Vec::len));
        for (accepted, entries) in [(&self.enroll_secrets, secrets), (&self.api_tokens, tokens)] {
            if let (Some(accepted), Some(entries)) = (accepted, entries) {
                accepted.replace(entries);
            }
        }
        record.update(|serving| self.describe(serving));
        tracing::info!(enroll_secrets, api_tokens, "secrets in use after SIGHUP");
    }
}

impl Source {
    fn read(&self) -> Result<Vec<Entry>> {
        let entry = |Located { secret, place, tags }| {
            if secret.expose_secret().chars().count() < HARD_TO_GUESS {
                tracing::warn!(
                    "{place} is short enough to guess: use {HARD_TO_GUESS} characters or more, \
                    such as those of `openssl rand -hex 32`"
                );
            }
            if !tags.is_empty() {
                tracing::info!(?tags, "{place} has tags");
            }
            Entry { digest: accepted::digest(secret.expose_secret()), tags }
        };
        Ok(secret::located(self.flag, &self.values, &self.files)?.into_iter().map(entry).collect())
    }
}

fn overlap(secrets: &Option<Vec<Entry>>, tokens: &Option<Vec<Entry>>) -> bool {
    secrets
        .iter()
        .flatten()
        .any(|secret| tokens.iter().flatten().any(|token| token.digest == secret.digest))
}

/// 244 bits from the system's generator.
fn random_line() -> String {
    format!("{}{}\n", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}
