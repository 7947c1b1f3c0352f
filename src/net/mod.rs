//! How a server is reached: URLs, proxies, TLS, secrets, and calls that are not measured.

mod proxy;
pub mod redaction;
mod route;
mod secrets;
pub mod settings;
mod target;
mod tls;
mod tunnel;
mod url;
mod vendor;

pub use self::proxy::{Proxy, ProxyError};
pub use self::route::{Connection, Route};
pub use self::secrets::{MASK, Secrets};
pub use self::target::{Target, TargetError};
pub use self::tls::{TlsClient, Trust, TrustError};
pub use self::tunnel::Tunnel;
pub use self::url::{Url, masked_url};
pub use self::vendor::{EnvironmentKey, Vendor};
