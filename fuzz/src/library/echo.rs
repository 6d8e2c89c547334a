//! Requests between nodes, which come at most once, and to the node that was meant.

use std::cell::RefCell;
use std::rc::Rc;

use strandline_replicator::NodeId;

use super::{Told, number_in};
use crate::kit::{Host, Outcome};

const SERVICE: &str = "echo";

#[derive(Default)]
pub struct Echoes(RefCell<Vec<Sent>>);

struct Sent {
    route: (NodeId, NodeId),
    has_come: bool,
    told: Told,
}

impl Echoes {
    pub fn serve(self: &Rc<Self>, host: &Host) -> Outcome {
        let (echoes, me, mut service) =
            (self.clone(), host.node().id(), host.node().serve(SERVICE)?);
        host.spawn(async move {
            while let Some(request) = service.recv().await {
                let (body, id) = (request.body().clone(), number_in(request.body())?);
                let sent = &mut echoes.0.borrow_mut()[id as usize];
                assert_eq!(
                    sent.route,
                    (request.sender(), me),
                    "request {id} has gone astray"
                );
                assert!(
                    !sent.has_come && sent.told != Told::Refused,
                    "request {id} should not come"
                );
                sent.has_come = true;
                request.reply(body);
            }
            Ok(())
        });
        Ok(())
    }

    pub async fn request(&self, host: &Host) -> Outcome {
        let (id, to) = (self.0.borrow().len(), NodeId::new(host.random(4) as u32));
        self.0.borrow_mut().push(Sent {
            route: (host.node().id(), to),
            has_come: false,
            told: Told::Nothing,
        });
        let mut body = (id as u64).to_be_bytes().to_vec();
        body.resize([8, 3000][host.random(2) as usize], id as u8);
        let reply = host.node().request(to, SERVICE, body.clone()).await;

        let sent = &mut self.0.borrow_mut()[id];
        sent.told = Told::of(&reply);
        match sent.told {
            Told::Done => host.count("request_answered"),
            Told::Nothing => host.count("request_lost"),
            Told::Refused => assert!(!sent.has_come, "request {id} has come, but is refused"),
        }
        assert_eq!(reply?, body, "request {id} gets another's reply");
        Ok(())
    }
}
