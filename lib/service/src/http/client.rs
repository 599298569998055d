//! Sends a request, and tells from the answer whether to send it again.

use std::time::Duration;

use http::{HeaderMap, StatusCode, header};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use wakeline_settings::ClientTls;

const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// How a receiver took an event, by Knative's rules. No text quotes the URL or the answer, which may hold a secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    Taken,
    Again { why: String, status: Option<StatusCode>, after: Option<Duration> },
    Rejected(String),
}

/// It follows no redirect, so headers go only where they were meant to.
pub fn client(tls: &ClientTls, timeout: Duration) -> anyhow::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().tls_backend_preconfigured(crate::tls::client(tls)?);
    Ok(builder.redirect(reqwest::redirect::Policy::none()).timeout(timeout).user_agent("wakeline").build()?)
}

pub async fn deliver(request: reqwest::RequestBuilder) -> Delivery {
    let mut response = match request.send().await {
        Ok(response) => response,
        Err(error) => {
            // A certificate's error names the host, which for some receivers is the secret.
            let host = error.url().and_then(|url| url.host_str()).map(|host| host.trim_matches(['[', ']']).to_owned());
            let cause = anyhow::Error::new(error.without_url()).root_cause().to_string();
            let cause = host.iter().fold(cause, |cause, host| cause.replace(&format!("\"{host}\""), "(its host)"));
            let why = format!("the receiver cannot be reached: {cause}");
            return Delivery::Again { why, status: None, after: None };
        }
    };
    // A connection is used again only once its answer has been read.
    response.chunk().await.ok();
    let status = response.status();
    let why = format!("the receiver answered {status}");
    match status.as_u16() {
        200..300 => Delivery::Taken,
        429 | 503 => Delivery::Again { why, status: Some(status), after: retry_after(response.headers()) },
        404 | 408 | 409 | 500.. => Delivery::Again { why, status: Some(status), after: None },
        _ => Delivery::Rejected(why),
    }
}

/// The pause that a `Retry-After` header asks for, up to an hour.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: header::HeaderName| Some(headers.get(name)?.to_str().ok()?.trim());
    let text = header(header::RETRY_AFTER)?;
    let seconds = text.parse::<f64>().ok().filter(|seconds| !seconds.is_nan()).or_else(|| {
        // By the receiver's own clock, which need not agree with ours.
        let now = header(header::DATE).and_then(http_date).unwrap_or_else(Timestamp::now);
        Some(now.duration_until(http_date(text)?).as_secs_f64())
    })?;
    Some(Duration::from_secs_f64(seconds.clamp(0.0, MAX_RETRY_AFTER.as_secs_f64())))
}

/// In any of HTTP's three forms, or in RFC 3339.
fn http_date(text: &str) -> Option<Timestamp> {
    let obsolete = |format: &str| TimeZone::UTC.to_timestamp(DateTime::strptime(format, text).ok()?).ok();
    let usual = jiff::fmt::rfc2822::DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text).ok();
    usual
        .or_else(|| obsolete("%A, %d-%b-%y %H:%M:%S GMT"))
        .or_else(|| obsolete("%a %b %e %H:%M:%S %Y"))
        .or_else(|| text.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_read_in_each_form_and_by_the_receivers_clock() {
        for (text, seconds) in [
            ("6", Some(6.0)),
            (" 1.5", Some(1.5)),
            ("99999999999999999999999", Some(3600.0)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(7.0)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(7.0)),
            ("Sun Nov  6 08:49:37 1994", Some(7.0)),
            ("1994-11-06T08:49:37Z", Some(7.0)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0.0)),
            ("NaN", None),
            ("soon", None),
        ] {
            let headers = [(header::RETRY_AFTER, text), (header::DATE, "Sun, 06 Nov 1994 08:49:30 GMT")];
            let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, value.parse().unwrap())));
            assert_eq!(retry_after(&headers), seconds.map(Duration::from_secs_f64), "{text}");
        }
    }
}
