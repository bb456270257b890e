//! A value that is set once, and that threads and tasks can wait for.

use std::{
    pin::Pin,
    sync::OnceLock,
    task::{Context, Poll, ready},
};

use event_listener::{Event, EventListener, Listener};

pub(super) struct Slot<T> {
    value: OnceLock<T>,
    filled: Event,
}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Slot { value: OnceLock::new(), filled: Event::new() }
    }
}

impl<T> Slot<T> {
    /// Sets the value, unless it is set.
    pub fn fill(&self, value: T) {
        if self.value.set(value).is_ok() {
            self.filled.notify(usize::MAX);
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn wait(&self) -> &T {
        while self.get().is_none() {
            // Listening before the second look closes the gap in which the value could be set unnoticed.
            let listener = self.filled.listen();
            if self.get().is_none() {
                listener.wait();
            }
        }
        self.get().expect("the loop ends once it is set")
    }

    pub fn poll(&self, listener: &mut Option<EventListener>, context: &mut Context<'_>) -> Poll<&T> {
        loop {
            match (self.get(), &mut *listener) {
                (Some(value), _) => return Poll::Ready(value),
                (None, None) => *listener = Some(self.filled.listen()),
                (None, Some(listening)) => {
                    ready!(Pin::new(listening).poll(context));
                    *listener = None;
                }
            }
        }
    }
}
