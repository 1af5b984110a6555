//! Keeps web pages from driving the API through their visitors' browsers.

use std::net::IpAddr;

use hyper::header::{self, HeaderMap};
use hyper::http::uri::Authority;

use super::error::{ApiError, Code, quote};
use crate::config::Settings;

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

/// Refuses a request from a site that has pointed its name at this node.
pub(super) fn check_host(headers: &HeaderMap, settings: &Settings) -> Result<(), ApiError> {
    let Some(host) = text(headers, "host").filter(|host| !is_ours(host, settings)) else {
        return Ok(());
    };
    let message = format!(
        "the host {} is not this node; use an IP address, localhost or the advertised name, or add \
         it to http.hosts",
        quote(host)
    );
    Err(ApiError::new(Code::ForeignHost, message))
}

/// Refuses a request that a page of another site caused.
pub(super) fn check_site(headers: &HeaderMap) -> Result<(), ApiError> {
    let text = |name| text(headers, name);
    let host = text("host");
    let is_foreign = |origin: &str| {
        let site = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
        !site.zip(host).is_some_and(|(site, host)| site.eq_ignore_ascii_case(host))
    };
    if text("origin").is_some_and(is_foreign)
        || text("sec-fetch-site").is_some_and(|site| !matches!(site, "same-origin" | "none"))
    {
        return Err(ApiError::new(Code::CrossSite, "pages of other sites may not use the API"));
    }
    Ok(())
}

/// Any address is safe: only a name can be made to mean another machine than the page's own.
fn is_ours(host: &str, settings: &Settings) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    let named = settings.advertise.iter().chain(settings.http_hosts.iter().flatten());
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || named.map(String::as_str).chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(name))
}

/// A browser sends this type to another site only after asking, and is never told yes.
pub(super) fn check_json(headers: &HeaderMap) -> Result<(), ApiError> {
    let media_type = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    match media_type.and_then(|value| value.split(';').next()) {
        Some(essence) if essence.trim().eq_ignore_ascii_case("application/json") => Ok(()),
        _ => Err(ApiError::new(Code::NotJson, "send the header Content-Type: application/json")),
    }
}
