//! Who is calling, which tenants there are, and how one is doing.

use std::time::{Duration, SystemTime};

use rewake_access::{Caller, validate};
use rewake_api::v1;
use rewake_common::paging::List;

use crate::Admission;

const TENANTS: List = List("tenants");
const DAY: Duration = Duration::from_secs(24 * 3600);

impl Admission {
    pub async fn get_identity(
        &self,
        caller: &Caller,
        _: v1::GetIdentityRequest,
    ) -> Result<v1::Identity, v1::Error> {
        Ok(caller.identity())
    }

    pub async fn list_tenants(
        &self,
        _: &Caller,
        request: v1::ListTenantsRequest,
    ) -> Result<v1::ListTenantsResponse, v1::Error> {
        let page = TENANTS.request(0, &request.page_token)?;
        let tenants = self.store.list_tenants(&page).await?;
        Ok(v1::ListTenantsResponse {
            next_page_token: TENANTS.token(tenants.get(page.size - 1).cloned()),
            tenants,
        })
    }

    pub async fn get_overview(
        &self,
        caller: &Caller,
        request: v1::GetOverviewRequest,
    ) -> Result<v1::Overview, v1::Error> {
        let start = validate::time("start_time", request.start_time)?
            .unwrap_or_else(|| (SystemTime::now() - DAY).into());
        Ok(self.store.overview(&caller.tenant, start, request.by_day).await?)
    }
}
