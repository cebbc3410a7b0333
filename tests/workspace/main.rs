//! The workspace layer against the real git and jj programs. Each story runs on git, on jj
//! colocated with git, and on jj alone.
#![cfg(unix)]

/// Makes a test of each story for each kind of repository.
macro_rules! everywhere {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use crate::project::{Flavor, Project};

            #[test]
            fn git() {
                super::$story(Project::new(Flavor::Git));
            }

            #[test]
            fn jj_colocated() {
                super::$story(Project::new(Flavor::Colocated));
            }

            #[test]
            fn jj_alone() {
                super::$story(Project::new(Flavor::Jj));
            }
        }
    )*};
}

mod applying;
mod capturing;
mod command;
mod landing;
mod lazy;
mod own_git;
mod project;
mod providing;
mod reusing;
mod shapes;
mod upkeep;
