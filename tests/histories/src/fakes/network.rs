use std::{
    future::pending,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use tokio::time::sleep;

/// What can happen to a message, each way. Times are in milliseconds, and chances in per cent.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// Added to every request.
    pub latency: u64,
    pub jitter: u64,
    pub stall_chance: u8,
    pub longest_stall: u64,
    pub loss_chance: u8,
    /// How often a lease is a retry, whose first attempt is still on its way.
    pub straggler_chance: u8,
    pub outage: Option<Outage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Refusing,
    Silent,
    ReadOnly,
}

impl Outage {
    pub const ALL: [Self; 3] = [Self::Refusing, Self::Silent, Self::ReadOnly];
}

/// The way from one engine to one server. Clones share the weather.
#[derive(Clone, Default)]
pub struct Network {
    weather: Arc<Mutex<Weather>>,
    lasting_outage: Arc<OnceLock<Outage>>,
}

/// No reply came. The request may or may not have been applied.
pub(super) struct Lost;

impl Network {
    pub fn set(&self, weather: Weather) {
        *self.weather.lock().unwrap() = weather;
    }

    pub fn set_outage(&self, outage: Option<Outage>) {
        self.weather.lock().unwrap().outage = outage;
    }

    /// An outage that no later weather ends.
    pub fn cut_for_good(&self, outage: Outage) {
        self.lasting_outage.get_or_init(|| outage);
    }

    fn weather(&self) -> Weather {
        let weather = *self.weather.lock().unwrap();
        Weather { outage: self.lasting_outage.get().copied().or(weather.outage), ..weather }
    }

    /// Perhaps applies an earlier attempt, which the client has given up on, some time from now.
    pub(super) fn maybe_straggle(&self, apply: impl FnOnce() + Send + 'static) {
        let weather = self.weather();
        if chance(weather.straggler_chance) {
            tokio::spawn(after(fastrand::u64(..=weather.longest_stall), apply));
        }
    }

    pub(super) async fn write<T: Send + 'static>(
        &self,
        apply: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Lost> {
        if self.weather().outage == Some(Outage::ReadOnly) {
            return Err(Lost);
        }
        self.read(apply).await
    }

    pub(super) async fn read<T: Send + 'static>(
        &self,
        apply: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Lost> {
        let weather = self.weather();
        match weather.outage {
            Some(Outage::Silent) => pending().await,
            Some(Outage::Refusing) => return Err(Lost),
            _ if chance(weather.loss_chance) => return Err(Lost),
            _ => {}
        }
        let reply = match weather.latency + weather.delay() {
            0 => apply(),
            // A task of its own, so that a request arrives even after its sender has given up.
            delay => tokio::spawn(after(delay, apply)).await.unwrap(),
        };
        pause(weather.delay()).await;
        if chance(weather.loss_chance) { Err(Lost) } else { Ok(reply) }
    }
}

impl Weather {
    fn delay(&self) -> u64 {
        if chance(self.stall_chance) {
            fastrand::u64(..=self.longest_stall)
        } else if chance(50) {
            fastrand::u64(..=self.jitter)
        } else {
            0
        }
    }
}

async fn after<T>(milliseconds: u64, apply: impl FnOnce() -> T) -> T {
    pause(milliseconds).await;
    apply()
}

pub fn chance(per_cent: u8) -> bool {
    fastrand::u8(..100) < per_cent
}

pub async fn pause(milliseconds: u64) {
    if milliseconds > 0 {
        sleep(Duration::from_millis(milliseconds)).await;
    }
}
