"""An MIT Kerberos realm of the tests' own."""

import os

from .process import HOST, Server, find_program, free_port
from .waiting import PATIENCE

REALM = "DIMSERVE.TEST"

_SETTINGS = """
[libdefaults]
default_realm = {realm}
dns_lookup_kdc = false
dns_canonicalize_hostname = false
rdns = false

[realms]
{realm} = {{
    kdc = {address}
    kdc_listen = {address}
    kdc_tcp_listen = {address}
    database_name = {folder}/principals
    key_stash_file = {folder}/stash
}}

[logging]
kdc = STDERR
"""


class KerberosServer(Server):
    """A KDC. A program that has `variables` in its environment uses it, and the last `log_in`."""

    name = "kerberos"

    def __init__(self):
        super().__init__()
        self.settings = self.folder / "krb5.conf"
        address = f"{HOST}:{free_port()}"
        self.settings.write_text(_SETTINGS.format(realm=REALM, address=address, folder=self.folder))
        self.variables = {
            "KRB5_CONFIG": str(self.settings),
            "KRB5_KDC_PROFILE": str(self.settings),
            "KRB5CCNAME": f"FILE:{self.folder}/tickets",
        }
        self.environment = os.environ | self.variables
        self._run("kdb5_util", "create", "-s", "-P", "unguarded")

    def _run(self, program, *arguments):
        assert self.launch([find_program(program), *arguments]).wait(PATIENCE) == 0, self.log

    def command(self):
        return [find_program("krb5kdc"), "-n"]

    def is_up(self):
        return "commencing operation" in self.log

    def add(self, name, keytab):
        """Creates a principal, writes its keys to a file, and returns its full name."""
        self._run("kadmin.local", "add_principal", "-randkey", name)
        self._run("kadmin.local", "ktadd", "-k", keytab, name)
        return f"{name}@{REALM}"

    def log_in(self, user):
        """Creates a user, and gets a ticket as that one."""
        keytab = self.folder / f"{user}.keytab"
        self._run("kinit", "-k", "-t", keytab, self.add(user, keytab))
