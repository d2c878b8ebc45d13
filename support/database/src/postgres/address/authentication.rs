//! `require_auth` and `channel_binding`: what the server must do before we believe it.
//!
//! sqlx answers whatever it is asked, so the relay holds the server to these.

use postgres_protocol::authentication::sasl::ScramSha256;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::parameters::Parameters;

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
const MECHANISM: &[u8] = b"SCRAM-SHA-256-PLUS";
/// No message of a login comes near this.
const LONGEST_MESSAGE: u32 = 1 << 20;

/// What a URL demands of the login.
#[derive(Clone)]
pub(super) struct Demands {
    allowed: Vec<&'static str>,
    binds_channel: bool,
}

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

    /// Logs in with SCRAM bound to the server's certificate, if that is demanded. A refusal by the
    /// server is passed on to `client`.
    pub(super) async fn bind_channel(
        &self,
        scram: Option<ScramSha256>,
        server: &mut (impl AsyncRead + AsyncWrite + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> sqlx::Result<()> {
        if !self.binds_channel {
            return Ok(());
        }
        let offer = expect(SASL_START, server, client).await?;
        self.allow("scram-sha-256")?;
        let is_offered = offer.split(|byte| *byte == 0).any(|name| name == MECHANISM);
        let mut scram = scram.filter(|_| is_offered).ok_or_else(unbound)?;

        let first = scram.message();
        let length = u32::try_from(first.len()).expect("a short message").to_be_bytes();
        Message::reply([MECHANISM, b"\0", &length, first].concat()).send(server).await?;
        let challenge = expect(SASL_CONTINUE, server, client).await?;
        scram.update(&challenge).map_err(|_| unbound())?;
        Message::reply(scram.message().to_vec()).send(server).await?;
        let proof = expect(SASL_FINAL, server, client).await?;
        let unproven = |_| unmet("`channel_binding`: the server does not know the password".into());
        scram.finish(&proof).map_err(unproven)
    }

    /// Passes the server's messages on until it is ready for queries, or asks for what it may not.
    /// sqlx would send the password in the clear even after a login that had succeeded.
    pub(super) async fn watch(
        &self,
        server: &mut (impl AsyncRead + Unpin),
        client: &mut (impl AsyncWrite + Unpin),
    ) -> sqlx::Result<()> {
        let mut was_asked = self.binds_channel;
        loop {
            let message = Message::receive(server).await?;
            let is_ready = message.kind == b'Z';
            match message.request() {
                None | Some((ACCEPTED, _)) => {}
                Some(_) if self.binds_channel => return Err(unbound()),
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
    Err(unbound())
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
