//! `qdispatch token` and `qdispatch audit`.

use std::{
    io::{self, Write},
    time::Duration,
};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::{
    api::Api,
    listing::{FormatArg, Item, Listing},
};
use crate::{
    access::TokenName,
    limits,
    output::{self, text::printable},
    settings::duration::within,
    wire::access::{AuditEntry, CreateToken, CreatedToken, Identity, Role, Token},
};

// A name is parsed later, since clap prints a value that it refuses, and this could be a token.
#[derive(Debug, clap::Subcommand)]
pub(super) enum TokenCommand {
    /// Makes a token and prints it, which is the only time that it is shown
    Create {
        /// Who or what it is for, such as alice@example.com or nightly-report
        name: String,
        /// What it may do
        #[arg(long, value_enum, ignore_case = true)]
        role: Role,
        /// Holds it to the nodes with this tag. Repeat it for any of several [default: as the token in use]
        #[arg(long, alias = "tag-list")]
        tag: Option<Vec<String>>,
        /// How long it works [default, and at most: as long as the token in use]
        #[arg(long, value_name = "TIME")]
        #[arg(value_parser = within(Duration::from_secs(1)..=limits::TOKEN_LIFETIME))]
        expires_in: Option<Duration>,
    },
    /// Lists the tokens that `token create` made
    List {
        /// Only those that this token made, directly or through others
        #[arg(long, value_name = "NAME")]
        made_by: Option<String>,
        #[command(flatten)]
        format: FormatArg,
    },
    /// Ends a token, on every instance of the server
    Revoke {
        /// The token's name
        name: String,
        /// Also ends the tokens that it made, and those that they made
        #[arg(long)]
        cascade: bool,
    },
    /// Shows the name and role of the token in use
    Whoami(FormatArg),
}

impl TokenCommand {
    pub(super) async fn run(self, api: &Api) -> Result<()> {
        match self {
            Self::Create { name, role, tag, expires_in } => {
                let expires_in = expires_in.map(|time| time.as_secs());
                create(api, &CreateToken { name, role, tag_list: tag, expires_in }).await
            }
            Self::List { made_by, format } => {
                let mut listing = Listing::of::<Token>(format.format);
                let print = |token: Token| Ok(listing.push(&token)?);
                api.each_where(&["tokens"], &[("made_by", made_by)], usize::MAX, print).await?;
                Ok(listing.finish()?)
            }
            Self::Revoke { name, cascade } => revoke(api, &name.parse()?, cascade).await,
            Self::Whoami(format) => {
                let mut listing = Listing::of::<Identity>(format.format);
                listing.push(&api.get::<Identity>(&["whoami"]).await?)?;
                Ok(listing.finish()?)
            }
        }
    }
}

async fn create(api: &Api, request: &CreateToken) -> Result<()> {
    let CreatedToken { token, about } =
        api.post(&["tokens"], request).await.inspect_err(|error| {
            if error.may_have_acted {
                output::note(
                    "The token may have been made all the same: see `qdispatch token list`.",
                );
            }
        })?;
    writeln!(io::stdout(), "{}", printable(&token))?;
    let until = about.expires_at.as_deref().unwrap_or("it is revoked");
    let nodes = about.tag_list.map(|tags| format!(" for nodes tagged {}", tags.join(" or ")));
    let nodes = nodes.unwrap_or_default();
    output::note(printable(&format!(
        "The token {} has the role {}{nodes} until {until}. It will not be shown again.",
        about.name, about.role
    )));
    Ok(())
}

async fn revoke(api: &Api, name: &TokenName, cascade: bool) -> Result<()> {
    let name = name.as_str();
    // A failure to list them must not keep the token alive.
    let made = if cascade { made_by(api, name).await.unwrap_or_default() } else { String::new() };
    api.delete_where(&["tokens", name], &[("cascade", cascade)]).await?;
    output::note(format_args!("Revoked the token {name}."));
    if !made.is_empty() {
        output::note(format_args!("Also revoked those that it made: {made}."));
    }
    match made_by(api, name).await {
        Ok(left) if left.is_empty() => {}
        Ok(left) => output::note(format_args!(
            "Tokens that were made under that name still work: {left}.\n\
            To end them too: qdispatch token revoke {name} --cascade"
        )),
        Err(error) => output::warn(format_args!("cannot list the tokens that it made: {error}")),
    }
    Ok(())
}

/// The names of the working tokens that come from this one.
async fn made_by(api: &Api, name: &str) -> Result<String> {
    let mut names = Vec::new();
    let take = |token: Token| {
        names.extend((!token.expired).then_some(token.name));
        Ok(())
    };
    api.each_where(&["tokens"], &[("made_by", name)], usize::MAX, take).await?;
    Ok(printable(&names.join(", ")))
}

#[derive(Debug, clap::Args)]
pub(super) struct AuditCommand {
    /// Only the entries of the token with this name
    #[arg(long, value_name = "NAME")]
    token_name: Option<String>,
    /// Only those of this action, such as create_query or get_archive
    #[arg(long)]
    action: Option<String>,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    limit: usize,
    /// Lists every entry
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    #[command(flatten)]
    format: FormatArg,
}

impl AuditCommand {
    pub(super) async fn run(self, api: &Api) -> Result<()> {
        let filter = [("token_name", self.token_name), ("action", self.action)];
        let limit = if self.all { usize::MAX } else { self.limit };
        let mut listing = Listing::of::<AuditEntry>(self.format.format);
        api.each_where(&["audit"], &filter, limit, |entry: AuditEntry| Ok(listing.push(&entry)?))
            .await?;
        Ok(listing.finish()?)
    }
}

impl Item for Token {
    const COLUMNS: &[&str] =
        &["name", "role", "created_by", "created_at", "expires_at", "expired", "tag_list"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.role.to_string(),
            self.created_by.clone(),
            self.created_at.clone(),
            self.expires_at.clone().unwrap_or_default(),
            if self.expired { "yes" } else { "no" }.to_owned(),
            self.tag_list.as_deref().unwrap_or_default().join(", "),
        ]
    }
}

impl Item for Identity {
    const COLUMNS: &[&str] = &["name", "role", "expires_at", "tag_list"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            self.role.to_string(),
            self.expires_at.clone().unwrap_or_default(),
            self.tag_list.as_deref().unwrap_or_default().join(", "),
        ]
    }
}

impl Item for AuditEntry {
    const COLUMNS: &[&str] =
        &["at", "token_name", "address", "action", "outcome", "path", "query_id", "request"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.at.clone(),
            self.token_name.clone(),
            self.address.clone(),
            self.action.clone(),
            match self.repeats {
                0 => self.outcome.to_string(),
                repeats => format!("{}, and {repeats} more", self.outcome),
            },
            self.path.clone(),
            self.query_id.clone().unwrap_or_default(),
            self.request.as_ref().map(ToString::to_string).unwrap_or_default(),
        ]
    }
}
