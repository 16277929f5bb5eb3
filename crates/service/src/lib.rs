//! What every service process needs: serving, shutdown, errors and calls to runners.
