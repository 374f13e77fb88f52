//! `source_rows(run_id)` and `target_rows(run_id)`.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl};
use datafusion::common::ScalarValue;
use datafusion::prelude::{Expr, SessionContext};
use tieout_core::SideName;
use tieout_engine::Table;
use tieout_runner::kept_run;

use crate::Error;
use crate::service::Service;

struct RunRows {
    service: Arc<Service>,
    side: SideName,
}

pub fn register(session: &SessionContext, service: &Arc<Service>) {
    for side in SideName::BOTH {
        session.register_udtf(&format!("{side}_rows"), Arc::new(RunRows { service: service.clone(), side }));
    }
}

impl fmt::Debug for RunRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_rows", self.side)
    }
}

impl TableFunctionImpl for RunRows {
    fn call_with_args(&self, args: TableFunctionArgs<'_, '_>) -> datafusion::error::Result<Table> {
        let run_id = match args.exprs() {
            [Expr::Literal(ScalarValue::Int64(run_id), _)] => *run_id,
            [Expr::Literal(text, _)] => text.try_as_str().flatten().and_then(|text| text.parse().ok()),
            _ => None,
        };
        let run_id = run_id.ok_or(Error::Invalid(format!("{self:?} takes one run id, such as {self:?}(17)")))?;
        Ok(super::wait(async {
            let service = &self.service;
            let (run, rule) = service.read(move |view| Ok(kept_run(&view, run_id)?)).await?;
            Ok(service.runner(&service.queries).shown_rows(&service.saved, &run, &rule, self.side, true).await?.table)
        })?)
    }
}
