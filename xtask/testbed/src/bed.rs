//! A plane for one test or measurement.

use std::ops::{Deref, DerefMut};

use crate::{Guard, Options, Plane, built, scratch_state};

/// It is taken down when it is dropped. Its logs stay in `target/<profile>/logs/<name>`.
pub struct Bed {
    plane: Plane,
    _guard: Guard,
}

impl Bed {
    pub async fn up(name: &str, options: Options) -> anyhow::Result<Self> {
        let state = scratch_state(name);
        let _guard = Guard::post(&state)?;
        Plane::keep_logs(&state, options, &built("logs").join(name))?;
        Ok(Self { plane: Plane::up(&state, options).await?, _guard })
    }

    pub async fn simulated(name: &str) -> anyhow::Result<Self> {
        Self::up(name, Options { simulated: true, ..Options::default() }).await
    }

    /// With OpenStack, and simulated machines.
    pub async fn with_cloud(name: &str) -> anyhow::Result<Self> {
        Self::up(name, Options { simulated: true, openstack: true, replicas: None }).await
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
