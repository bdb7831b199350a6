//! A plane for one test or measurement.

use std::ops::{Deref, DerefMut};

use crate::{Guard, Options, Plane, scratch_state};

/// It is taken down when it is dropped. If that is during a panic, its logs are saved first.
pub struct Bed {
    plane: Plane,
    _guard: Guard,
}

impl Bed {
    pub async fn up(name: &str, options: Options) -> anyhow::Result<Self> {
        let state = scratch_state(name);
        let _guard = Guard::post(&state)?;
        Ok(Self { plane: Plane::up(&state, options).await?, _guard })
    }

    pub async fn simulated(name: &str) -> anyhow::Result<Self> {
        Self::up(name, Options { simulated: true, replicas: None }).await
    }
}

impl Drop for Bed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            Plane::save_logs(&self.state);
        }
    }
}

impl Deref for Bed {
    type Target = Plane;

    fn deref(&self) -> &Plane {
        &self.plane
    }
}

impl DerefMut for Bed {
    fn deref_mut(&mut self) -> &mut Plane {
        &mut self.plane
    }
}
