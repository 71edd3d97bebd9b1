# With the KL penalty of Pérez-Ortiz et al.'s program.
name: bbb
kl_penalty: 0.1
