name: sgld
