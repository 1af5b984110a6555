//! A browser's login.

use std::time::Duration;

use hyper::header::SET_COOKIE;

use crate::admin::error::{ApiError, Code};
use crate::admin::login::cookie;
use crate::admin::model::{Credentials, Session};
use crate::admin::request::{Answer, Reply, Request};
use crate::config::Auth;

fn session(request: &Request, user: Option<&str>) -> Reply {
    let login_required = request.service.settings.auth == Auth::Required;
    Reply::ok(&Session { login_required, user: user.map(str::to_owned) })
}

pub async fn describe(request: Request) -> Answer {
    let caller = request.service.identify(&request.headers, &request.peer).await?;
    Ok(session(&request, caller.identity.name()))
}

pub async fn open(mut request: Request) -> Answer {
    let Credentials { user, password } = request.parse_secrets()?;
    let Request { service, caller, headers, peer, .. } = &request;
    if service.settings.auth == Auth::Off {
        return Err(ApiError::new(Code::NotAllowed, "this node has no logins, as auth is off"));
    }
    let token = service.open_session(&user, password.into(), caller.identity.origin()).await?;
    service.close_sessions(headers);
    let cookie = cookie(headers, peer, &token, service.settings.http_session);
    Ok(session(&request, Some(&user)).with_header(SET_COOKIE, cookie))
}

pub async fn close(request: Request) -> Answer {
    request.service.close_sessions(&request.headers);
    let cookie = cookie(&request.headers, &request.peer, "", Duration::ZERO);
    Ok(session(&request, None).with_header(SET_COOKIE, cookie))
}
