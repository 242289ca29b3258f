//! Azure's clouds, and identities in Microsoft Entra.

mod clouds;
mod endpoint;
mod entra;
pub(crate) mod identity;

pub(crate) use self::{
    clouds::AzureCloud,
    endpoint::Endpoint,
    entra::{Entra, EntraTokens},
    identity::EntraIdentity,
};
