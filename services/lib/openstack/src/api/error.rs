//! What a call can fail with.

use http::StatusCode;
use serde_json::Value;

/// A longer word in an error is something of ours that is being quoted, such as user data.
const LONGEST_WORD: usize = 200;

/// The variant is a condition's reason.
#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum CloudError {
    /// The only one after which a write may have landed, or may yet.
    #[error("{0}")]
    CloudUnavailable(String),
    #[error("cannot log in: {0}")]
    LoginFailed(String),
    #[error("{0}")]
    QuotaExceeded(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("the catalog has no {0} endpoint for this region and interface")]
    NoSuchService(&'static str),
    #[error("{0}")]
    CloudRefused(String),
}

impl CloudError {
    /// `attempt` reads like "Nova did not create a server".
    pub fn answered(attempt: &str, status: StatusCode, body: &Value) -> Self {
        let wrapped = body.as_object().into_iter().flat_map(|fields| fields.values());
        let mut parts =
            wrapped.map(|it| &it["message"]).chain([&body["faultstring"], &body["message"]]);
        let detail = parts.find_map(Value::as_str).unwrap_or_default().split_whitespace();
        let detail: Vec<_> = detail.filter(|word| word.len() <= LONGEST_WORD).collect();
        let message = format!("{attempt} ({status}): {}", detail.join(" "));
        let message = message.trim_end_matches([':', ' ']).to_owned();
        match status.as_u16() {
            413 => Self::QuotaExceeded(message),
            403 | 409 if message.contains("Quota ") => Self::QuotaExceeded(message),
            401 => Self::LoginFailed(message),
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            400..=407 | 409..=498 | 501 => Self::CloudRefused(message),
            _ => Self::CloudUnavailable(message),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn user_data_that_nova_quotes_does_not_reach_the_message() {
        let quoted = format!("Invalid input. Value: {}. It is too long", "S0VZ".repeat(100));
        let body = json!({"badRequest": {"code": 400, "message": quoted}});
        assert_eq!(
            CloudError::answered("no", StatusCode::BAD_REQUEST, &body).to_string(),
            "no (400 Bad Request): Invalid input. Value: It is too long"
        );
    }

    #[test]
    fn a_time_out_at_a_gateway_is_not_taken_for_a_refusal() {
        for status in [408, 499, 500, 502, 503, 504] {
            let error = CloudError::answered("", status.try_into().unwrap(), &Value::Null);
            assert!(matches!(error, CloudError::CloudUnavailable(_)), "{status}");
        }
    }
}
