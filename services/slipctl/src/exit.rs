//! Exit codes, by which a script can tell failures apart.

use std::{error::Error, process::ExitCode};

use tonic::Code;

pub const HELP: &str = "Exit codes: 1 failed, 2 wrong arguments, 3 not found, 4 not allowed, \
                        5 cannot be reached, 6 timed out";

#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Failed = 1,
    NotFound = 3,
    NotAllowed = 4,
    Unreachable = 5,
    TimedOut = 6,
}

/// An error that knows its code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Failure(pub Exit, pub String);

impl From<Code> for Exit {
    fn from(code: Code) -> Self {
        match code {
            Code::NotFound => Self::NotFound,
            Code::PermissionDenied | Code::Unauthenticated => Self::NotAllowed,
            Code::Unavailable => Self::Unreachable,
            _ => Self::Failed,
        }
    }
}

pub fn code(error: &anyhow::Error) -> ExitCode {
    (error.chain().find_map(of).unwrap_or(Exit::Failed) as u8).into()
}

fn of(cause: &(dyn Error + 'static)) -> Option<Exit> {
    match cause.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == 404 => Some(Exit::NotFound),
        Some(kube::Error::Api(status)) if [401, 403].contains(&status.code) => {
            Some(Exit::NotAllowed)
        }
        Some(kube::Error::Service(_)) => Some(Exit::Unreachable),
        _ => cause.downcast_ref().map(|Failure(exit, _)| *exit),
    }
}
