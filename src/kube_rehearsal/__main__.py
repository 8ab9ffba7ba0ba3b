from kube_rehearsal.cli import main

main()
