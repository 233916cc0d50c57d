//! A loopback relay that can go silent, as a broken network does: nothing passes, and neither end
//! is told.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};

pub struct Cable {
    pub port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    is_cut: Mutex<bool>,
    mended: Condvar,
    has_ended: AtomicBool,
}

impl State {
    fn wait_until_whole(&self) {
        drop(self.mended.wait_while(self.is_cut.lock().unwrap(), |is_cut| *is_cut));
    }
}

impl Cable {
    /// Each connection goes to the next of these ports that takes it, as with a load balancer.
    pub fn to(ports: &[u16]) -> Cable {
        let mut ports = ports.to_vec();
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<State>::default());
        let cable = Cable { port: listener.local_addr().unwrap().port(), state: state.clone() };
        std::thread::spawn(move || {
            for near in listener.incoming().flatten() {
                state.wait_until_whole();
                if state.has_ended.load(Ordering::SeqCst) {
                    return;
                }
                let far =
                    ports.iter().find_map(|port| TcpStream::connect(("127.0.0.1", *port)).ok());
                ports.rotate_left(1);
                let Some(far) = far else { continue };
                pump(&near, &far, &state);
                pump(&far, &near, &state);
            }
        });
        cable
    }

    pub fn cut(&self) {
        *self.state.is_cut.lock().unwrap() = true;
    }

    pub fn mend(&self) {
        *self.state.is_cut.lock().unwrap() = false;
        self.state.mended.notify_all();
    }
}

fn pump(from: &TcpStream, to: &TcpStream, state: &Arc<State>) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    let state = Arc::clone(state);
    _ = to.set_nodelay(true);
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            state.wait_until_whole();
            if length == 0 || to.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        [from, to].iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    });
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.state.has_ended.store(true, Ordering::SeqCst);
        self.mend();
        _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
