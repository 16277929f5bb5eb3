//! Counts the bytes of each request against its tenant, from their arrival until the call is answered.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::future::BoxFuture;
use http_body::Frame;
use rewake_service::Caller;
use tonic::{
    Status,
    body::Body,
    codegen::{Bytes, Service, http},
    server::NamedService,
};

use crate::{Admission, quotas::HeldBytes};

#[derive(Clone)]
pub struct Intake<S> {
    pub(crate) admission: Arc<Admission>,
    pub service: S,
}

struct CountedBody {
    body: Body,
    held: Arc<HeldBytes>,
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
        let caller = request.extensions().get::<Caller>().expect("the gate names each caller");
        let held = Arc::new(self.admission.quotas.hold_bytes(&caller.tenant));
        let answering =
            self.service.call(request.map(|body| Body::new(CountedBody { body, held: held.clone() })));
        Box::pin(async move {
            // The decoded message outlives the body.
            let _held = held;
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
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context)?);
        if let Some(data) = frame.as_ref().and_then(Frame::data_ref) {
            self.held.add(data.len())?;
        }
        Poll::Ready(frame.map(Ok))
    }
}
