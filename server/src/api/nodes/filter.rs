//! The parameters of the list of nodes.

use std::{collections::HashSet, time::Duration};

use dispatch_queries::NodeFilter;
use utoipa::IntoParams;

use crate::{
    api::paging::Paging, http::reply::Refusal, limits, output::text::excerpt,
    settings::duration::YEAR,
};

/// A node must pass each parameter that is given.
#[derive(Default, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct NodeParameters {
    /// Only those that this stands for in a target's `host_list`.
    pub(super) host: Option<String>,
    /// Only those with this in any name that `host` takes, in any letter case. No character is
    /// a wildcard. It must not be blank, and takes 6 characters to match in a UUID.
    #[param(min_length = 1)]
    search: Option<String>,
    /// Only those with this tag. Repeat it for any of up to 32.
    #[param(required = false)]
    tag: Vec<String>,
    /// Only those on this platform, named as in a target. Repeat it for any of up to 32.
    #[param(required = false)]
    platform: Vec<String>,
    /// Only those seen within so many seconds, and 10 minutes more because `last_seen` can be that
    /// far behind.
    #[param(minimum = 1, maximum = 315360000)]
    seen_within: Option<u64>,
    /// Only those that `seen_within` would leave out.
    #[param(minimum = 1, maximum = 315360000)]
    unseen_for: Option<u64>,
}

impl NodeParameters {
    /// By hand, because serde's form cannot take a parameter that repeats. A misspelt one is
    /// refused, since it would list every node.
    pub(super) fn parse(pairs: Vec<(String, String)>) -> Result<(Self, Paging), Refusal> {
        let mut filter = Self::default();
        let mut paging = Paging { after: None, limit: None };
        let mut given = HashSet::new();
        for (name, value) in pairs {
            let not_a_number = |_| Refusal::bad_request(format!("{name} must be a whole number"));
            match &*name {
                "host" => filter.host = Some(value),
                "search" => filter.search = Some(value),
                "tag" => filter.tag.push(value),
                "platform" => filter.platform.push(value),
                "seen_within" => filter.seen_within = Some(value.parse().map_err(not_a_number)?),
                "unseen_for" => filter.unseen_for = Some(value.parse().map_err(not_a_number)?),
                "after" => paging.after = Some(value),
                "limit" => paging.limit = Some(value.parse().map_err(not_a_number)?),
                _ => {
                    return Err(Refusal::bad_request(format!(
                        "unknown field `{}`, expected one of host, search, tag, platform, \
                        seen_within, unseen_for, after and limit",
                        excerpt(&name)
                    )));
                }
            }
            if !matches!(&*name, "tag" | "platform") && !given.insert(name.clone()) {
                return Err(Refusal::bad_request(format!("duplicate field `{name}`")));
            }
        }
        Ok((filter, paging))
    }

    /// `None` if no more than `host` is given, which takes no search.
    pub(super) fn filter(&self) -> Result<Option<NodeFilter>, Refusal> {
        if self.seen_within.zip(self.unseen_for).is_some_and(|(within, unseen)| within <= unseen) {
            return Err(Refusal::bad_request("seen_within must be longer than unseen_for"));
        }
        let mut filter = NodeFilter::new();
        for part in checked("search", self.search.as_slice())? {
            filter = filter.name_contains(part);
        }
        for tag in checked("tag", &self.tag)? {
            filter = filter.tag(tag);
        }
        for platform in checked("platform", &self.platform)? {
            filter = filter.platform(platform);
        }
        if let Some(time) = time("seen_within", self.seen_within)? {
            filter = filter.seen_within(time);
        }
        if let Some(time) = time("unseen_for", self.unseen_for)? {
            filter = filter.unseen_for(time);
        }
        if filter == NodeFilter::new() {
            return Ok(None);
        }
        if let Some(host) = &self.host {
            filter = filter.host(host);
        }
        Ok(Some(filter))
    }
}

/// A blank value is more likely a variable that was not set than a wish for every node.
fn checked<'a>(name: &str, values: &'a [String]) -> Result<Vec<&'a str>, Refusal> {
    let values: Vec<_> = values.iter().map(|value| value.trim_start_matches('\u{feff}')).collect();
    if values.iter().any(|value| value.trim().is_empty()) {
        return Err(Refusal::bad_request(format!("{name} is blank")));
    }
    if values.len() > limits::TAGS_AT_ONCE {
        let most = limits::TAGS_AT_ONCE;
        return Err(Refusal::bad_request(format!("{name} is given more than {most} times")));
    }
    Ok(values)
}

fn time(name: &str, seconds: Option<u64>) -> Result<Option<Duration>, Refusal> {
    let most = YEAR.as_secs() * 10;
    if seconds.is_some_and(|seconds| !(1..=most).contains(&seconds)) {
        return Err(Refusal::bad_request(format!("{name} must be from 1 to {most} seconds")));
    }
    Ok(seconds.map(Duration::from_secs))
}
