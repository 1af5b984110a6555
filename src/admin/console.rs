//! The web console's files, which are part of the binary. Its source is in `console/`.

use hyper::header::{self, HeaderValue};

use super::error::{ApiError, Code, quote};
use super::request::{Answer, Reply, Request};

/// Nothing inline, nothing from elsewhere, no frame around it, and no string that becomes markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! embedded {
    ($($name:literal)+) => {
        &[$(($name, include_bytes!(concat!("../../console/", $name)))),+]
    };
}

static FILES: &[(&str, &[u8])] = embedded! {
    "core/api.js"
    "core/diagnosis.js"
    "core/dom.js"
    "core/format.js"
    "core/payload.js"
    "core/reader.js"
    "core/tail.js"
    "core/theme.js"
    "core/view.js"
    "icon.svg"
    "main.js"
    "pages/dead-letters.js"
    "pages/delayed.js"
    "pages/exchanges.js"
    "pages/group-reset.js"
    "pages/group.js"
    "pages/groups.js"
    "pages/login.js"
    "pages/nodes.js"
    "pages/overview.js"
    "pages/queue.js"
    "pages/queues.js"
    "pages/search.js"
    "pages/topic-messages.js"
    "pages/topic-send.js"
    "pages/topic-settings.js"
    "pages/topic-subscriptions.js"
    "pages/topic.js"
    "pages/topics.js"
    "pages/transactions.js"
    "parts/blocks.js"
    "parts/dialog.js"
    "parts/forms.js"
    "parts/group-labels.js"
    "parts/icons.js"
    "parts/listing.js"
    "parts/message-table.js"
    "parts/message.js"
    "parts/notices.js"
    "parts/placement.js"
    "parts/plot.js"
    "parts/shell.js"
    "parts/table.js"
    "parts/topology.js"
    "styles/content.css"
    "styles/controls.css"
    "styles/layout.css"
    "styles/plots.css"
    "styles/theme.css"
};

pub(super) async fn page(_: Request) -> Answer {
    Ok(reply("text/html; charset=utf-8", include_bytes!("../../console/index.html")))
}

pub(super) async fn file(request: Request) -> Answer {
    let Some((name, content)) = FILES.iter().find(|(name, _)| *name == request.name) else {
        let message = format!("the console has no file {}; it is at /", quote(&request.name));
        return Err(ApiError::new(Code::UnknownPath, message));
    };
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply(media_type, content))
}

fn reply(media_type: &'static str, content: &'static [u8]) -> Reply {
    Reply::content(media_type, content)
        .with_header(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(POLICY))
        .with_header(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"))
}
