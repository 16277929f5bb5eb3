//! Counts the bytes of each request against its tenant, from their arrival until the call is answered.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures::future::BoxFuture;
use http_body::Frame;
use rewake_access::{HeldBytes, Visitor};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, Service, http},
    server::NamedService,
};

use crate::Admission;

/// Enough for the largest request at 1.4 Mbit/s. One that stalls must not hold its bytes for ever.
const ARRIVAL_TIME: Duration = Duration::from_secs(300);
/// It may last for days, and counts as a subscription instead.
const WAIT_PATH: &str = "/rewake.v1.Admission/Wait";
/// What a stream may send once its call is answered. That is a worker's credit for about 150,000 calls.
const LATER_BYTES: usize = 1024 * 1024;

#[derive(Clone)]
pub struct Intake<S> {
    pub(crate) admission: Arc<Admission>,
    pub service: S,
}

struct CountedBody {
    body: Body,
    /// Gone once the call is answered.
    held: Weak<HeldBytes>,
    /// Set if the bytes count only for as long as the body lasts.
    _own: Option<Arc<HeldBytes>>,
    later_bytes: usize,
    due: Instant,
    /// Most requests arrive whole, and need none.
    timer: Option<Pin<Box<Sleep>>>,
}

impl<S: NamedService> NamedService for Intake<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Intake<S>
where
    S: Service<http::Request<Body>, Error = Infallible>,
    S::Future: Send + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.service.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let visitor = request.extensions().get::<Visitor>().expect("the gate names each caller");
        let held = Arc::new(self.admission.quotas.hold_bytes(visitor.account()));
        let (weak, due) = (Arc::downgrade(&held), Instant::now() + ARRIVAL_TIME);
        // The decoded message outlives the body.
        let (own, until_answered) =
            if request.uri().path() == WAIT_PATH { (Some(held), None) } else { (None, Some(held)) };
        let counted = |body| CountedBody { body, held: weak, _own: own, later_bytes: 0, due, timer: None };
        let answering = self.service.call(request.map(|body| Body::new(counted(body))));
        Box::pin(async move {
            let _held = until_answered;
            answering.await
        })
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context)? else {
            if self.held.strong_count() == 0 {
                return Poll::Pending;
            }
            let due = self.due;
            ready!(self.timer.get_or_insert_with(|| Box::pin(sleep_until(due))).as_mut().poll(context));
            let complaint = format!("the request did not arrive whole within {ARRIVAL_TIME:?}");
            return Poll::Ready(Some(Err(Status::deadline_exceeded(complaint))));
        };
        let bytes = frame.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
        match self.held.upgrade() {
            Some(held) => held.add(bytes)?,
            None => self.later_bytes += bytes,
        }
        if self.later_bytes > LATER_BYTES {
            return Poll::Ready(Some(Err(Status::unavailable(
                "the stream has carried all it may; open another",
            ))));
        }
        Poll::Ready(frame.map(Ok))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use http_body::Body as _;
    use rewake_access::Quotas;
    use rewake_config::AdmissionSettings;
    use rewake_session::TenantId;

    use super::*;

    struct Stalled;

    impl http_body::Body for Stalled {
        type Data = Bytes;
        type Error = Status;

        fn poll_frame(self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
            Poll::Pending
        }
    }

    #[tokio::test]
    async fn a_request_that_stalls_is_ended_when_it_is_due() {
        let account = rewake_access::Account { tenant: &TenantId::new("acme"), subject: None };
        let held = Arc::new(Quotas::new(&AdmissionSettings::default()).hold_bytes(account));
        let (body, held, _own) = (Body::new(Stalled), Arc::downgrade(&held), Some(held));
        let mut body = CountedBody { body, held, _own, later_bytes: 0, due: Instant::now(), timer: None };

        let frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await;

        assert_eq!(frame.unwrap().unwrap_err().code(), tonic::Code::DeadlineExceeded);
    }
}
