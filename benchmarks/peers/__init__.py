"""The same jobs done with other tools, each as its experts would."""
