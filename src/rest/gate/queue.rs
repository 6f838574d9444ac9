//! Whole requests that wait for a worker.

use std::collections::VecDeque;

use mio::Token;

/// The categories take turns, so a crowd in one delays another by one request at most.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Category {
    /// What monitors ask: cheap, and wanted most when the node is busy.
    Health,
    #[default]
    Read,
    Post,
}

impl Category {
    const ALL: [Self; 3] = [Self::Health, Self::Read, Self::Post];

    pub fn of(method: &str, target: &str) -> Self {
        match target {
            _ if method == "POST" => Self::Post,
            "/v1/status" | "/healthz" | "/readyz" | "/metrics" => Self::Health,
            _ => Self::Read,
        }
    }
}

#[derive(Default)]
pub(super) struct Queue {
    categories: [VecDeque<Token>; Category::ALL.len()],
    last: Category,
}

impl Queue {
    pub fn push(&mut self, category: Category, client: Token) {
        self.categories[category as usize].push_back(client);
    }

    pub fn pop(&mut self, may_post: bool) -> Option<(Category, Token)> {
        let turns = Category::ALL.into_iter().cycle().skip(self.last as usize + 1);
        let mut open = turns
            .take(Category::ALL.len())
            .filter(|category| may_post || *category != Category::Post);
        let next = open.find_map(|category| {
            Some((category, self.categories[category as usize].pop_front()?))
        })?;
        self.last = next.0;
        Some(next)
    }

    /// The next client in a category, if it is `wanted`.
    pub fn pop_if(
        &mut self,
        category: Category,
        wanted: impl FnOnce(&Token) -> bool,
    ) -> Option<Token> {
        self.categories[category as usize].pop_front_if(|client| wanted(client))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_in_one_category_does_not_hold_up_the_others() {
        let mut queue = Queue::default();
        (0..100).for_each(|client| queue.push(Category::of("GET", "/v1/records"), Token(client)));
        queue.push(Category::of("POST", "/v1/blocks"), Token(100));
        queue.push(Category::of("GET", "/v1/status"), Token(101));
        let order = [false, false, false, true, true].map(|post| queue.pop(post).unwrap().1.0);
        assert_eq!(order, [101, 0, 1, 100, 2]);
    }
}
