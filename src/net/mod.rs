//! How a server is reached: URLs, proxies, TLS, secrets, and calls that are not measured.

mod proxy;
pub mod redaction;
mod route;
mod secret_names;
mod secrets;
mod target;
mod tls;
mod tunnel;
mod url;
mod vendor;

pub use proxy::{Proxy, ProxyError};
pub use route::Route;
pub use secrets::{MASK, Secrets};
pub use target::{Target, TargetError};
pub use tls::{TlsClient, Trust, TrustError};
pub use tunnel::Tunnel;
pub use url::{Url, masked_url};
pub use vendor::{EnvironmentKey, Vendor};
