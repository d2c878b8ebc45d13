//! Saying that a certificate has expired, or soon will.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use dispatch_tls::Certificate;
use rustls::pki_types::UnixTime;

use crate::{
    settings::duration::{DAY, MINUTE},
    telemetry,
};

/// Just under the 30 days at which ACME clients renew, so that only a failed renewal warns.
const WARN_AHEAD: Duration = DAY.saturating_mul(28);

/// A chain, and what was last said about it.
#[derive(Default)]
pub(super) struct Expiry {
    path: Vec<Certificate>,
    said: Option<(Notice, SystemTime)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Notice {
    Soon,
    OutOfDate,
}

impl Expiry {
    pub(super) fn of(path: Vec<Certificate>) -> Self {
        Self { path, said: None }
    }

    /// Exports the time left, and logs if it is time to.
    pub(super) fn watch(&mut self, now: SystemTime) {
        let Self { path, said } = self;
        let Some(first) = path.iter().min_by_key(|it| it.not_after.seconds()) else { return };
        let time = unix_time(now);
        let left = first.not_after.seconds() - time.as_secs().cast_signed();
        telemetry::certificate_seconds_left().set(left as f64);

        if let Some((bad, words)) = path.iter().find_map(|it| Some((it, it.out_of_date(time)?))) {
            if Notice::OutOfDate.is_due(said, now) {
                let name = bad.subject_name();
                tracing::error!("agents cannot connect: the certificate {name:?} {words}");
            }
        } else if left < WARN_AHEAD.as_secs().cast_signed() && Notice::Soon.is_due(said, now) {
            tracing::warn!(
                days_left = left / DAY.as_secs().cast_signed(),
                "the certificate {:?} expires on {}: renew it, or agents will stop connecting",
                first.subject_name(),
                first.not_after,
            );
        }
    }
}

impl Notice {
    fn is_due(self, said: &mut Option<(Self, SystemTime)>, now: SystemTime) -> bool {
        let every = if self == Self::Soon { DAY } else { MINUTE * 60 };
        let is_recent = |at| now.duration_since(at).is_ok_and(|age| age < every);
        if said.is_some_and(|(last, at)| last == self && is_recent(at)) {
            return false;
        }
        *said = Some((self, now));
        true
    }
}

pub(super) fn unix_time(time: SystemTime) -> UnixTime {
    UnixTime::since_unix_epoch(time.duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_running_server_warns_each_day_and_then_each_hour() {
        let made = rcgen::generate_simple_self_signed(["a.example".to_owned()]).unwrap();
        let path = [Certificate::parse(made.cert.der()).unwrap()];
        let end = UNIX_EPOCH + Duration::from_secs(path[0].not_after.seconds().cast_unsigned());
        let mut expiry = Expiry::of(path.into());
        for (now, said) in [
            (end - DAY * 29, None),
            (end - DAY * 27, Some(Notice::Soon)),
            (end - DAY * 27 + MINUTE * 600, None),
            (end - MINUTE, Some(Notice::Soon)),
            (end + MINUTE, Some(Notice::OutOfDate)),
            (end + MINUTE * 60, None),
            (end + MINUTE * 61, Some(Notice::OutOfDate)),
        ] {
            expiry.watch(now);
            assert_eq!(expiry.said.filter(|(_, at)| *at == now).map(|(notice, _)| notice), said);
        }
    }
}
