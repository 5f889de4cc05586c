//! Immediate dominators of any graph, by Georgiadis's semi-NCA algorithm. A node is its place in a depth-first preorder.

#[derive(Clone, Copy, Debug)]
struct Visit {
    ancestor: u32,
    lowest_semi: u32,
    semi: u32,
    idom: u32,
}

#[derive(Debug, Default)]
pub(super) struct SemiNca {
    visits: Vec<Visit>,
    path: Vec<u32>,
}

impl SemiNca {
    /// Takes each node's parent in the search and its predecessors. Gives each node's immediate dominator, in order.
    #[inline]
    pub fn solve<P: Iterator<Item = u32>>(
        &mut self,
        parents: impl Iterator<Item = u32>,
        preds: impl Fn(usize) -> P,
    ) -> impl Iterator<Item = usize> {
        let unvisited = |(index, parent)| Visit { ancestor: parent, lowest_semi: index, semi: index, idom: parent };
        self.visits.clear();
        self.visits.extend((0..).zip(parents).map(unvisited));
        for index in (1..self.visits.len()).rev() {
            let parent = self.visits[index].idom;
            let semi = preds(index).fold(parent, |semi, pred| semi.min(self.lowest_semi(pred, index as u32)));
            (self.visits[index].semi, self.visits[index].lowest_semi) = (semi, semi);
        }
        for index in 1..self.visits.len() {
            let Visit { semi, mut idom, .. } = self.visits[index];
            while idom > semi {
                idom = self.visits[idom as usize].idom;
            }
            self.visits[index].idom = idom;
        }
        self.visits.iter().map(|visit| visit.idom as usize)
    }

    /// The lowest semidominator on the way up from `from` through the nodes after `current`, compressing that path.
    #[inline]
    fn lowest_semi(&mut self, from: u32, current: u32) -> u32 {
        if from <= current {
            return from;
        }
        let mut top = from;
        while self.visits[top as usize].ancestor > current {
            self.path.push(top);
            top = self.visits[top as usize].ancestor;
        }
        let Visit { ancestor, mut lowest_semi, .. } = self.visits[top as usize];
        while let Some(below) = self.path.pop() {
            let visit = &mut self.visits[below as usize];
            lowest_semi = lowest_semi.min(visit.lowest_semi);
            (visit.ancestor, visit.lowest_semi) = (ancestor, lowest_semi);
        }
        lowest_semi
    }
}
