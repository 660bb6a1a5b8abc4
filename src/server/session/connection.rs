//! The loop that moves bytes between one socket and its session.
//!
//! redis-py, phpredis and redis-rb write a whole pipeline before they read. A server that stops
//! reading while its own write is blocked hangs them, from some 600,000 commands with default
//! socket buffers. So past the output watermark the session stops but reading goes on, and only
//! past the buffer limits is the connection closed. While replies are owed, only a byte that the
//! client takes counts as progress. A client that half-closes still gets its replies.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Sleep, sleep, timeout};
use tracing::warn;

use super::buffers::{Buffers, READ_BYTES};
use super::execute::{Session, Stop};
use crate::common::statistic::StatisticGuard;
use crate::server::commands::turn::OUTPUT_WATERMARK;
use crate::server::net::StopSignal;
use crate::server::refusal::{Code, Refusal};
use crate::server::service::Service;
use crate::server::service::stats::Client;

/// How often a connection that is not plainly idle has its time limits checked.
const TICK: Duration = Duration::from_millis(500);

/// How long the input must be quiet before a socket is closed, within [`LINGER_LIMIT`]. Until then
/// input is discarded: closing a socket with unread input resets it, which can destroy replies that
/// are on their way.
const LINGER_QUIET: Duration = Duration::from_millis(100);
const LINGER_LIMIT: Duration = Duration::from_secs(2);

/// Whether a connection has more to do.
#[derive(PartialEq, Eq)]
enum Flow {
    Continue,
    /// It is over, and all is sent.
    Done,
}

/// One client's stream, with its buffers and its session.
pub struct Connection<'a, S> {
    stream: S,
    service: &'a Service,
    session: Session<'a>,
    buffers: Buffers<'a>,
    /// Why the session last stopped.
    stop: Stop<'a>,
    /// Counts the connection in `blocked_clients` while a command waits.
    blocked: Option<StatisticGuard<'a>>,
    /// Whether the stream needs a flush. TLS may still hold bytes that it has accepted.
    unflushed: bool,
    end_of_input: bool,
    /// The node's stop signal, or `None` once it has fired. Input is then discarded.
    shutdown: Option<StopSignal<'a>>,
    watchdog: Watchdog,
    should_yield: bool,
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    /// Makes a connection that waits for its first request.
    pub fn new(stream: S, service: &'a Service, client: Arc<Client>) -> Self {
        Self {
            stream,
            service,
            session: Session::new(service, client),
            buffers: Buffers::new(service),
            stop: Stop::Input,
            blocked: None,
            unflushed: false,
            end_of_input: false,
            shutdown: Some(service.tasks.stop_signal()),
            watchdog: Watchdog::default(),
            should_yield: false,
        }
    }

    /// Ends the connection: [`Connection::run`] sends the refusal after what is already in the
    /// output, and closes.
    pub fn refuse(&mut self, refusal: Refusal) {
        self.session.abandon();
        self.session.resume(Err(refusal), &mut self.buffers.output);
        self.buffers.input.clear();
        self.set_stop(Stop::Close);
    }

    /// Serves the client until either side closes, or the node stops.
    pub async fn run(mut self) -> io::Result<()> {
        let mut turn = |cx: &mut Context<'_>| {
            self.buffers.borrow_spares();
            let flow = self.poll_turn(cx);
            self.buffers.return_spares();
            flow
        };
        while poll_fn(&mut turn).await? == Flow::Continue {
            tokio::task::yield_now().await;
        }
        drop(timeout(LINGER_LIMIT, self.linger()).await);
        Ok(())
    }

    /// Runs one turn. It is ready when others should have theirs, or when the connection is done.
    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Flow>> {
        while ready!(self.poll_ready(cx))? == Flow::Continue {
            self.execute();
            if std::mem::take(&mut self.should_yield) {
                // What isn't sent now is sent after the others' turns.
                let _ = self.poll_send(cx)?;
                return Poll::Ready(Ok(Flow::Continue));
            }
        }
        Poll::Ready(Ok(Flow::Done))
    }

    fn execute(&mut self) {
        if matches!(self.stop, Stop::Input | Stop::Yield) {
            let stop = self.session.execute(&mut self.buffers.input, &mut self.buffers.output);
            self.set_stop(stop);
        }
        let checked =
            self.buffers.check(self.session.queued_bytes(), self.session.is_authenticated());
        if let Err(refusal) = checked
            && !matches!(self.stop, Stop::Close)
        {
            self.cut_off(refusal);
        }
    }

    /// Ends a connection that is past a memory limit. It frees all that the connection holds, but
    /// for a little output and the refusal.
    fn cut_off(&mut self, refusal: Refusal) {
        warn!(peer = self.session.address(), "closing a connection: {}", refusal.message);
        self.refuse(refusal);
        // One reply that is itself past the limit can't be kept either.
        if self.buffers.output.len() > 2 * OUTPUT_WATERMARK {
            self.buffers.output.clear();
        }
        self.buffers.shrink(0);
    }

    fn set_stop(&mut self, stop: Stop<'a>) {
        self.stop = stop;
        self.blocked = None;
    }

    /// Sends, receives and waits. It is ready when there is work for the session, or when the connection is done.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Flow>> {
        if let Poll::Ready(refusal) = self.buffers.poll_evicted(cx) {
            self.cut_off(refusal);
        }
        // A wait that is over at once needs no write of its own.
        if let Stop::Wait(pending) = &mut self.stop {
            let progress = ready!(tokio::task::coop::poll_proceed(cx));
            if let Poll::Ready(outcome) = pending.as_mut().poll(cx) {
                progress.made_progress();
                let stop = self.session.resume(outcome, &mut self.buffers.output);
                self.set_stop(stop);
                return Poll::Ready(Ok(Flow::Continue));
            }
            self.blocked.get_or_insert_with(|| self.service.stats.blocked_clients.hold());
        }
        let sent = self.poll_send(cx)?.is_ready();
        let input_over = self.end_of_input || self.shutdown.is_none();
        match self.stop {
            Stop::Yield if self.buffers.output.len() < OUTPUT_WATERMARK => {
                self.should_yield = true;
                return Poll::Ready(Ok(Flow::Continue));
            }
            Stop::Close if sent => return Poll::Ready(Ok(Flow::Done)),
            Stop::Input if sent && input_over => return Poll::Ready(Ok(Flow::Done)),
            // Messages wait until all is sent, so they can't pile up for a client that doesn't read.
            Stop::Input
                if sent && self.session.poll_published(cx, &mut self.buffers.output).is_ready() =>
            {
                return Poll::Ready(Ok(Flow::Continue));
            }
            _ => {}
        }
        if self.poll_watchdog(cx)?.is_ready() {
            return Poll::Ready(Ok(Flow::Continue));
        }
        if !self.end_of_input
            && (!sent || matches!(self.stop, Stop::Input))
            && self.poll_receive(cx)?.is_ready()
        {
            return Poll::Ready(Ok(Flow::Continue));
        }
        self.poll_shutdown(cx).map(|()| Ok(Flow::Continue))
    }

    /// Writes the output. It is ready when there is nothing left to send.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let output = &mut self.buffers.output;
        while !output.is_empty() {
            match ready!(Pin::new(&mut self.stream).poll_write(cx, output))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                all if all == output.len() => output.clear(),
                some => output.advance(some),
            }
            self.unflushed = true;
            self.watchdog.active = true;
        }
        if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let before = self.buffers.input.len();
        let read = tokio_util::io::poll_read_buf(
            Pin::new(&mut self.stream),
            cx,
            &mut self.buffers.room_to_read(),
        );
        let bytes = match ready!(read) {
            // A TLS client that half-closes without saying so is still owed its replies.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
            read => read?,
        };
        self.end_of_input = bytes == 0;
        // More is probably waiting.
        self.should_yield = bytes == READ_BYTES;
        if matches!(self.stop, Stop::Close) || self.shutdown.is_none() {
            self.buffers.input.truncate(before);
        } else {
            self.watchdog.active |= self.buffers.output.is_empty() && !self.unflushed;
            // A client that never pauses would otherwise keep the signal from being seen.
            if self.should_yield {
                let _ = self.poll_shutdown(cx);
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(shutdown) = &mut self.shutdown else { return Poll::Pending };
        ready!(Pin::new(shutdown).poll(cx));
        self.shutdown = None;
        Poll::Ready(())
    }

    /// Applies the time limits, and is ready after each tick. Fails if a client that is owed bytes
    /// has stopped taking them.
    fn poll_watchdog(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Buffers { input, output, .. } = &self.buffers;
        let unsent = !output.is_empty() || self.unflushed;
        let unfinished = !input.is_empty() && matches!(self.stop, Stop::Input);
        let authenticated = self.session.is_authenticated();
        if authenticated && !unsent && !unfinished && !self.buffers.is_grown() {
            self.watchdog = Watchdog::default();
            return Poll::Pending;
        }
        let watchdog = &mut self.watchdog;
        let limits = &self.service.limits;
        let timer = watchdog.timer.get_or_insert_with(|| Box::pin(sleep(TICK)));
        ready!(timer.as_mut().poll(cx));
        timer.as_mut().reset(Instant::now() + TICK);
        let stalled = !std::mem::take(&mut watchdog.active);
        watchdog.quiet = if stalled { watchdog.quiet + TICK } else { Duration::ZERO };
        watchdog.unauthenticated =
            if authenticated { Duration::ZERO } else { watchdog.unauthenticated + TICK };
        let too_quiet = watchdog.quiet >= limits.stall_timeout;
        let too_late = watchdog.unauthenticated >= limits.auth_timeout;
        if unsent && ((stalled && too_quiet) || too_late) {
            return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        } else if too_late {
            self.refuse(Code::Limit.because("this connection did not authenticate in time"));
        } else if stalled && too_quiet && unfinished {
            self.refuse(Code::Limit.because("this connection did not finish its command in time"));
        } else if watchdog.quiet == TICK {
            self.buffers.shrink(self.session.queued_bytes());
        }
        Poll::Ready(Ok(()))
    }

    async fn linger(&mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        while !self.end_of_input {
            self.buffers.input.clear();
            let bytes =
                timeout(LINGER_QUIET, self.stream.read_buf(&mut self.buffers.room_to_read()))
                    .await??;
            self.end_of_input = bytes == 0;
        }
        Ok(())
    }
}

/// The timer behind a connection's time limits. It runs only while a limit could apply or memory
/// could be freed.
#[derive(Default)]
struct Watchdog {
    timer: Option<Pin<Box<Sleep>>>,
    /// Whether bytes have been sent since the last tick, or received while none were owed.
    active: bool,
    quiet: Duration,
    unauthenticated: Duration,
}
