use std::fmt;

use dispatch_cache_core::CacheError;

use crate::{
    connection::{Dialler, first_answer},
    error::misconfigured,
    location::{Address, Login},
};

/// The Sentinels that watch one service.
pub(crate) struct Sentinels {
    pub(crate) addresses: Vec<Address>,
    pub(crate) service: String,
    pub(crate) login: Login,
}

impl Sentinels {
    /// Where a Sentinel believes the primary to be. The caller's probe finds out if it is wrong.
    pub(crate) async fn primary(&self, dialler: &Dialler) -> Result<Address, CacheError> {
        let dialler = dialler.with_login(self.login.clone())?;
        let questions: Vec<_> = self.addresses.iter().map(|at| self.ask(&dialler, at)).collect();
        first_answer(questions).await.map_err(|error| {
            CacheError::new(error.kind(), format!("Sentinel at {}", error.cause()))
        })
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
