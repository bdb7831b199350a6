# Roles that take a right away, to stand for clouds with unusual policies.
"delete_floatingip": "role:admin or (project_id:%(project_id)s and not role:keeps-addresses)"
"os_load-balancer_api:loadbalancer:get_all": "not role:no-octavia"
