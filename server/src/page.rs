//! The web page, whose built files are in the binary. It is a client of the API, and holds no
//! secret, so it needs no token.

use std::{convert::Infallible, sync::LazyLock};

use axum::{
    Router,
    body::{Body, Bytes},
    http::{
        HeaderMap, StatusCode,
        header::{CACHE_CONTROL, CONTENT_LENGTH, CONTENT_TYPE, ETAG, IF_NONE_MATCH},
    },
    middleware::map_response,
    response::{IntoResponse, Response},
    routing::get,
};
use futures_util::{StreamExt, stream};
use sha2::{Digest, Sha256};

use crate::{http::browser, limits};

struct File {
    path: &'static str,
    media_type: &'static str,
    bytes: &'static [u8],
}

macro_rules! built {
    ($name:literal, $media_type:literal) => {
        File {
            path: concat!("/page/", $name),
            media_type: $media_type,
            bytes: include_bytes!(concat!("../page/", $name)),
        }
    };
}

static FILES: [File; 4] = [
    built!("app.js", "text/javascript; charset=utf-8"),
    built!("app.css", "text/css; charset=utf-8"),
    built!("icon.svg", "image/svg+xml"),
    built!("LICENSES.txt", "text/plain; charset=utf-8"),
];

/// Changes with any of the files.
static VERSION: LazyLock<String> = LazyLock::new(|| {
    let mut digest = Sha256::new();
    for file in &FILES {
        digest.update(file.bytes);
    }
    hex::encode(&digest.finalize()[..8])
});

/// On Back, a browser uses the files that it has without asking. So the document, which it never
/// stores, names their version.
static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
    let mut html = include_str!("../page/index.html").to_owned();
    for file in &FILES {
        let link = file.path.trim_start_matches('/');
        html = html.replace(link, &format!("{link}?v={}", *VERSION));
    }
    html
});

pub(crate) fn router() -> Router {
    let document =
        async || ([(CACHE_CONTROL, "no-store")], whole("text/html; charset=utf-8", &*DOCUMENT));
    let mut router = Router::new().route("/", get(document));
    for file in &FILES {
        router = router.route(file.path, get(async move |request| unless_held(file, &request)));
    }
    router.route_layer(map_response(browser::as_page))
}

/// The file, or word that the browser's copy is current.
fn unless_held(file: &File, request: &HeaderMap) -> Response {
    let tag = format!("\"{}\"", *VERSION);
    let lists = request.get_all(IF_NONE_MATCH).into_iter().filter_map(|list| list.to_str().ok());
    // A proxy that compresses the file marks its tag as weak.
    let mut held =
        lists.flat_map(|list| list.split(',')).map(|it| it.trim().trim_start_matches("W/"));
    let reply = if held.any(|held| held == tag || held == "*") {
        StatusCode::NOT_MODIFIED.into_response()
    } else {
        whole(file.media_type, file.bytes)
    };
    ([(CACHE_CONTROL, "no-cache"), (ETAG, &tag)], reply).into_response()
}

/// In pieces too small to count against the buffer. The bytes take no memory, and the page must
/// load when agents have filled it.
fn whole(media_type: &str, content: &'static (impl AsRef<[u8]> + ?Sized)) -> Response {
    let bytes = content.as_ref();
    let pieces = stream::iter(bytes.chunks(limits::UNMETERED_BYTES)).map(Bytes::from_static);
    let headers = [(CONTENT_TYPE, media_type), (CONTENT_LENGTH, &bytes.len().to_string())];
    (headers, Body::from_stream(pieces.map(Ok::<_, Infallible>))).into_response()
}
