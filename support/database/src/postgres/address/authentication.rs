//! `require_auth` and `channel_binding`: what the server must do before we believe it.
//!
//! sqlx answers whatever it is asked, so the relay holds the server to these. It also makes any
//! SCRAM login itself.

use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{parameters::Parameters, scram::Scram};

/// The methods that `require_auth` can name, with the codes of the server's requests for each.
const METHODS: [(&str, &[u32]); 7] = [
    ("none", &[]),
    ("password", &[3]),
    ("md5", &[5]),
    ("gss", &[7, 8]),
    ("sspi", &[9]),
    ("scram-sha-256", &[SASL_START, SASL_CONTINUE, SASL_FINAL]),
    ("oauth", &[]),
];
const ACCEPTED: u32 = 0;
const SASL_START: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;
/// No message of a login comes near this.
const LONGEST_MESSAGE: u32 = 1 << 20;

/// What a URL demands of the login.
#[derive(Clone)]
pub(super) struct Demands {
    allowed: Vec<&'static str>,
    binds_channel: bool,
}

/// The server's first message, unless it led to a login.
pub(super) struct Opening(Option<Message>);

impl Demands {
    pub(super) fn new(parameters: &Parameters) -> Result<Self, String> {
        let listed = parameters.list("require_auth");
        let negated: Vec<_> = listed.iter().filter_map(|name| name.strip_prefix('!')).collect();
        let is_negated = negated.len() == listed.len();
        let named = if is_negated { negated } else { listed };
        let all = METHODS.map(|(name, _)| name);
        if !named.iter().all(|name| all.contains(name)) {
            let label = parameters.label("require_auth");
            let all = all.join(", ");
            return Err(format!("{label} must list some of {all}, with `!` before each or none"));
        }
        let binds_channel = match parameters.get_even_if_empty("channel_binding") {
            None | Some("disable" | "prefer") => false,
            Some("require") => true,
            Some(_) => {
                let label = parameters.label("channel_binding");
                return Err(format!("{label} must be disable, prefer or require"));
            }
        };
        let allowed = all.into_iter().filter(|name| named.contains(name) != is_negated).collect();
        Ok(Self { allowed, binds_channel })
    }

    /// Whether sqlx can be left to log in by itself.
    pub(super) fn are_none(&self) -> bool {
        !self.binds_channel && self.allowed.len() == METHODS.len()
    }

    /// Takes the server's first message. If that asks for SCRAM, it logs in, and passes any refusal
    /// on to `client`.
    pub(super) async fn open(
        &self,
        scram: &Scram,
        server: &mut (impl AsyncRead + AsyncWrite + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> sqlx::Result<Opening> {
        let message = Message::receive(server).await?;
        let Some((SASL_START, offer)) = message.request() else {
            let skips_binding = self.binds_channel && message.kind != b'E';
            return if skips_binding { Err(unbound()) } else { Ok(Opening(Some(message))) };
        };
        self.allow("scram-sha-256")?;
        let offers = |name: &str| offer.split(|byte| *byte == 0).any(|it| it == name.as_bytes());
        let (mechanism, mut exchange) = if self.binds_channel {
            let bound = scram.bound().filter(|_| offers(SCRAM_SHA_256_PLUS));
            (SCRAM_SHA_256_PLUS, bound.ok_or_else(unbound)?)
        } else if offers(SCRAM_SHA_256) {
            (SCRAM_SHA_256, scram.unbound())
        } else {
            return Err(unmet("the server asks for a login that is not SCRAM-SHA-256".into()));
        };

        let first = exchange.message();
        let length = u32::try_from(first.len()).expect("a short message").to_be_bytes();
        Message::reply([mechanism.as_bytes(), b"\0", &length, first].concat()).send(server).await?;
        let challenge = expect(SASL_CONTINUE, server, client).await?;
        exchange.update(&challenge).map_err(|_| unproven())?;
        Message::reply(exchange.message().to_vec()).send(server).await?;
        let proof = expect(SASL_FINAL, server, client).await?;
        exchange.finish(&proof).map_err(|_| unproven())?;
        Ok(Opening(None))
    }

    /// Passes the server's messages on until it is ready for queries, or asks for what it may not.
    /// sqlx would send the password in the clear even after a login that had succeeded.
    pub(super) async fn watch(
        &self,
        Opening(mut unanswered): Opening,
        server: &mut (impl AsyncRead + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> sqlx::Result<()> {
        let has_logged_in = unanswered.is_none();
        let mut was_asked = has_logged_in;
        loop {
            let message = match unanswered.take() {
                Some(message) => message,
                None => Message::receive(server).await?,
            };
            let is_ready = message.kind == b'Z';
            match message.request() {
                None | Some((ACCEPTED, _)) => {}
                Some((code, _)) if has_logged_in || self.binds_channel || code == SASL_START => {
                    return Err(unmet("the server asks for a second login".into()));
                }
                Some((code, _)) => {
                    let method = METHODS.iter().find(|(_, codes)| codes.contains(&code));
                    self.allow(method.map_or("unknown", |(name, _)| name))?;
                    // sqlx finishes an exchange that it has begun, or fails.
                    was_asked = true;
                }
            }
            if is_ready && !was_asked {
                self.allow("none")?;
            }
            message.send(client).await?;
            if is_ready {
                return Ok(());
            }
        }
    }

    fn allow(&self, method: &str) -> sqlx::Result<()> {
        match self.allowed.contains(&method) {
            true => Ok(()),
            false => Err(unmet(format!("`require_auth` forbids the server's method, {method}"))),
        }
    }
}

/// The data of the server's next message, which must be this request.
async fn expect(
    code: u32,
    server: &mut (impl AsyncRead + Unpin),
    client: &mut (impl AsyncWrite + Unpin),
) -> sqlx::Result<Vec<u8>> {
    let message = Message::receive(server).await?;
    match message.request() {
        Some((sent, data)) if sent == code => return Ok(data.to_vec()),
        None if message.kind == b'E' => message.send(client).await?,
        _ => {}
    }
    Err(unproven())
}

fn unproven() -> sqlx::Error {
    unmet("the server did not prove that it knows the password".into())
}

fn unbound() -> sqlx::Error {
    unmet("channel_binding=require needs TLS, a password, and a server that asks for SCRAM".into())
}

fn unmet(problem: String) -> sqlx::Error {
    sqlx::Error::Configuration(problem.into())
}

/// A message of PostgreSQL's protocol.
struct Message {
    kind: u8,
    body: Vec<u8>,
}

impl Message {
    fn reply(body: Vec<u8>) -> Self {
        Self { kind: b'p', body }
    }

    async fn receive(from: &mut (impl AsyncRead + Unpin)) -> sqlx::Result<Self> {
        let kind = from.read_u8().await?;
        let length @ 4..=LONGEST_MESSAGE = from.read_u32().await? else {
            return Err(sqlx::Error::Protocol("the server does not speak PostgreSQL".into()));
        };
        let mut body = vec![0; length as usize - 4];
        from.read_exact(&mut body).await?;
        Ok(Self { kind, body })
    }

    async fn send(&self, to: &mut (impl AsyncWrite + Unpin)) -> sqlx::Result<()> {
        let length = u32::try_from(self.body.len() + 4).expect("a short message");
        to.write_all(&[&[self.kind][..], &length.to_be_bytes(), &self.body].concat()).await?;
        Ok(to.flush().await?)
    }

    /// The code and data of an authentication request.
    fn request(&self) -> Option<(u32, &[u8])> {
        let (code, data) = self.body.split_first_chunk().filter(|_| self.kind == b'R')?;
        Some((u32::from_be_bytes(*code), data))
    }
}
