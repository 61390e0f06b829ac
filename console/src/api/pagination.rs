//! Validates the `limit` parameter of list operations.

use producer::queries::MAX_PAGE_SIZE;

use crate::error::{Error, Result};

const DEFAULT_PAGE_SIZE: usize = 100;

pub fn resolve_page_size(limit: Option<usize>) -> Result<usize> {
    match limit.unwrap_or(DEFAULT_PAGE_SIZE) {
        page_size @ 1..=MAX_PAGE_SIZE => Ok(page_size),
        actual => Err(Error::bad_request(format_args!("`limit` must be 1 to {MAX_PAGE_SIZE}, but is {actual}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limit_has_a_default_and_inclusive_bounds() {
        let page_sizes = [None, Some(0), Some(1), Some(1000), Some(1001)].map(|limit| resolve_page_size(limit).ok());
        assert_eq!(page_sizes, [Some(100), None, Some(1), Some(1000), None]);
    }
}
