//! Keeps the kernel's stamping switched on. Linux switches it on a moment after the first socket
//! asks, and off when the last one closes, so without this a run's first reads would lack stamps.

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use super::platform::{enable_stamps, receive};

/// Holds a socket with stamps enabled for as long as it lives.
pub struct StampKeeper {
    /// Whether a test read really got a stamp.
    pub is_stamping: bool,
    _socket: mio::net::TcpStream,
}

impl StampKeeper {
    /// Waits briefly for stamps to appear on a private loopback connection.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut sender = TcpStream::connect(listener.local_addr()?)?;
        sender.set_nodelay(true)?;
        let socket = listener.accept()?.0;
        socket.set_read_timeout(Some(Duration::from_millis(100)))?;
        let socket = mio::net::TcpStream::from_std(socket);
        let attempts = if enable_stamps(&socket) { 50 } else { 0 };
        let mut is_stamping = false;
        for _ in 0..attempts {
            sender.write_all(b".")?;
            is_stamping = receive(&socket, &mut [0], false)?.stamp.is_some();
            if is_stamping {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(Self { is_stamping, _socket: socket })
    }
}
