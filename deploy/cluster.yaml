# A Ray cluster on AWS: a GPU head for the learner, and spot CPU nodes as the workers need them.
# Set ImageId, then run `ray up deploy/cluster.yaml` from the checkout's root: see docs/deploy.md.
cluster_name: tanken
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token # `ray up` copies ~/.ray/auth_token to every node, and makes one if there is none

# The launcher's security group opens SSH to the outside, and every port between the nodes.
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

head_node_type: learner
available_node_types:
  learner:
    resources: { CPU: 0, GPU: 1 } # no CPUs keeps the workers off the learner's cores
    node_config:
      InstanceType: g6.2xlarge
      ImageId: &image ami-REPLACE # Ubuntu 24.04 with an NVIDIA driver; Ray's default, 18.04, is too old for torch
      BlockDeviceMappings:
        - { DeviceName: /dev/sda1, Ebs: { VolumeSize: 200, VolumeType: gp3 } }
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: c6i.2xlarge
      ImageId: *image
      InstanceMarketOptions: { MarketType: spot }

file_mounts:
  ~/checkout: .
rsync_exclude: ["**/.git"]
rsync_filter: [.gitignore]

setup_commands:
  - sudo apt-get update && sudo apt-get -o DPkg::Lock::Timeout=600 install -y python3-venv python3-dev g++ redis-server
  - sudo systemctl disable --now redis-server # it holds Ray's port, and tanken starts its own
  - python3 -m venv ~/venv
  - grep -q '~/venv/bin' ~/.bashrc || echo 'export PATH=~/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands:
  - pip install -c ~/checkout/constraints.txt torch==2.13.0 boto3 ~/checkout
worker_setup_commands:
  - pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
  - pip install -c ~/checkout/constraints.txt ~/checkout

# The dashboard listens on the head's loopback alone; `ray dashboard` tunnels to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
