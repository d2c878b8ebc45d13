use std::fmt;

use dispatch_cache_core::CacheError;

use crate::{
    address::Address,
    connection::{Connection, Dialler, first_answer},
    error::{from_sentinel, misconfigured},
    key::Prefix,
    login::Login,
    probe::Probe,
};

/// The Sentinels that watch one service.
pub(crate) struct Sentinels {
    pub(crate) addresses: Vec<Address>,
    pub(crate) service: String,
    pub(crate) login: Login,
}

impl Sentinels {
    /// Connects to the first primary that a Sentinel names and that proves to be one.
    pub(crate) async fn connect(
        &self,
        dialler: &Dialler,
        prefix: &Prefix,
    ) -> Result<Connection, CacheError> {
        let asker = &dialler.with_login(self.login.clone())?;
        let probe = &Probe::heartbeat(prefix, false);
        let mut attempts = Vec::new();
        for sentinel in &self.addresses {
            attempts.push(async move {
                let address = self.ask(asker, sentinel).await.map_err(from_sentinel)?;
                let primary = dialler.dial(&address).await?;
                probe.run(&primary).await.map(|()| primary)
            });
        }
        first_answer(attempts).await
    }

    async fn ask(&self, dialler: &Dialler, sentinel: &Address) -> Result<Address, CacheError> {
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.service);
        match dialler.dial(sentinel).await?.ask(&question).await? {
            Some((host, port)) => Ok(Address { host, port }),
            None => {
                Err(misconfigured(format!("{sentinel}: no service is named {:?}", self.service)))
            }
        }
    }
}

impl fmt::Debug for Sentinels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {:?}", self.service, self.addresses)
    }
}
