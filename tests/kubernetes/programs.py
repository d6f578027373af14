"""Run as a module, it downloads these ahead of the tests."""

from portal.stack.binaries import fetch


def kubernetes_binaries():
    return fetch(("kubernetes-server==1.34.3", "etcd==3.4.16", "kubernetes-helm==4.2.0"))


if __name__ == "__main__":
    kubernetes_binaries()
