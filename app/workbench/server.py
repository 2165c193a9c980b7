"""Whether this server is one person's own, or shared."""

import ipaddress
import os

import streamlit as st

from heedmap.app.serving import SHARED_VARIABLE


def is_shared() -> bool:
    """On a shared server, visitors get only the operator's models and can name no path."""
    address = st.get_option("server.address")
    try:
        local = address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError:  # no address means every interface
        local = False
    return not local or os.environ.get(SHARED_VARIABLE) == "1"
