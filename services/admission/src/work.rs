//! A worker's stream: its registration, then offers for as long as it has room.

use std::{collections::VecDeque, sync::Arc, sync::atomic::Ordering::Relaxed};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use rewake_access::{Caller, Counted, validate};
use rewake_api::v1::{self, work_response::Kind};
use rewake_common::shutting_down;
use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};

use crate::{Admission, seats::Seated};

const MAX_CREDIT: usize = 1000;

pub type Offers = BoxStream<'static, Result<v1::WorkResponse, Status>>;

struct Dispatch {
    admission: Arc<Admission>,
    seated: Seated,
    requests: Streaming<v1::WorkRequest>,
    revoked: BoxFuture<'static, v1::Error>,
    /// No more than the worker had credit for.
    unsent: VecDeque<Kind>,
    /// Calls may wait that it has not been offered.
    may_have_calls: bool,
    _counted: Counted,
}

impl Admission {
    pub async fn work(
        self: &Arc<Self>,
        caller: &Caller,
        mut requests: Streaming<v1::WorkRequest>,
    ) -> Result<Offers, Status> {
        let counted = self.quotas.open_subscription(caller.account())?;
        let v1::WorkRequest { worker, credit } = requests.message().await?.unwrap_or_default();
        let worker = worker.ok_or_else(|| validate::invalid("the first message must have worker"))?;
        let worker = validate::worker(&self.config, worker)?;
        let registered = v1::Registered {
            agents: self.agents_listing(&caller.tenant, &worker.pool).await.map_err(v1::Error::from)?,
            heartbeat_interval: self.config.admission.heartbeat_interval.try_into().ok(),
        };
        let mut dispatch = Dispatch {
            seated: self.seats.take(&self.config, &caller.tenant, worker).await.map_err(v1::Error::from)?,
            admission: self.clone(),
            revoked: caller.revoked().boxed(),
            unsent: [Kind::Registered(registered)].into(),
            may_have_calls: true,
            _counted: counted,
            requests,
        };
        dispatch.add_credit(credit)?;
        let offers = stream::try_unfold(dispatch, async |mut dispatch| {
            Ok(dispatch.next().await?.map(|kind| (v1::WorkResponse { kind: Some(kind) }, dispatch)))
        });
        Ok(offers.boxed())
    }
}

impl Dispatch {
    async fn next(&mut self) -> Result<Option<Kind>, Status> {
        let heartbeat = Instant::now() + self.admission.config.admission.heartbeat_interval;
        loop {
            if let Some(kind) = self.unsent.pop_front() {
                return Ok(Some(kind));
            }
            let seat = self.seated.seat.clone();
            tokio::select! {
                biased;
                () = self.admission.shutdown.cancelled() => return Err(shutting_down().into()),
                error = &mut self.revoked => return Err(error.into()),
                () = seat.forgotten.cancelled() => return Err(Status::unavailable("the registration has lapsed; call again")),
                () = sleep_until(heartbeat) => return Ok(Some(Kind::Heartbeat(v1::WorkHeartbeat {}))),
                request = self.requests.message() => match request? {
                    Some(request) => self.add_credit(request.credit)?,
                    None => return Ok(None),
                },
                () = seat.bell.notified() => self.may_have_calls = true,
                () = async {}, if self.may_have_calls && seat.credit.load(Relaxed) > 0 => self.take_offers().await,
            }
        }
    }

    /// A worker that was full is passed over by the bell, so it looks for itself.
    fn add_credit(&mut self, credit: i32) -> Result<(), v1::Error> {
        let credit = usize::try_from(credit).map_err(|_| validate::invalid("credit must not be negative"))?;
        let own = &self.seated.seat.credit;
        self.may_have_calls |= own.swap(MAX_CREDIT.min(own.load(Relaxed) + credit), Relaxed) == 0;
        Ok(())
    }

    async fn take_offers(&mut self) {
        let (seat, credit) = (&self.seated.seat, self.seated.seat.credit.load(Relaxed));
        self.may_have_calls = false;
        match self.admission.store.take_offers(&seat.tenant, &seat.pool, &seat.tools, credit).await {
            Ok(offers) => {
                if seat.credit.fetch_sub(offers.len(), Relaxed) == offers.len() {
                    self.admission.seats.ring_others(seat);
                }
                self.unsent.extend(offers.into_iter().map(Kind::Offer));
            }
            // The poll rings again.
            Err(error) => tracing::debug!(%error, "cannot offer calls"),
        }
    }
}
